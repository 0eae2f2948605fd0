/* A TensorProto's values, which lie in raw bytes, in a typed list, or in another file. */
#include "onnx/wire.h"

#include "base/shape.h"
#include "base/words.h"

#include <graft/onnx.h>

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static const struct {
    const char *name;
    number_format format;
} elements[] = {
    {"undefined"},        {"float", {'f', 4}},    {"uint8", {'u', 1}},
    {"int8", {'i', 1}},   {"uint16", {'u', 2}},   {"int16", {'i', 2}},
    {"int32", {'i', 4}},  {"int64", {'i', 8}},    {"string"},
    {"bool", {'u', 1}},   {"float16", {'f', 2}},  {"double", {'f', 8}},
    {"uint32", {'u', 4}}, {"uint64", {'u', 8}},   {"complex64"},
    {"complex128"},       {"bfloat16", {'B', 2}},
};

bool element_format(int element, number_format *format, graft_error *error)
{
    if ((size_t)element >= LENGTH(elements))
        return FAIL(error, GRAFT_UNSUPPORTED, "the element type numbered %d is not supported",
                    element);
    *format = elements[element].format;
    return format->bytes ||
           FAIL(error, GRAFT_UNSUPPORTED, "the type %s is not supported", elements[element].name);
}

graft_type element_storage(int element)
{
    number_format format;
    if (!element_format(element, &format, NULL))
        return (graft_type)0;
    return number_type(format) == GRAFT_FLOAT32 ? GRAFT_FLOAT32 : GRAFT_INT32;
}

bool tensor_describe(const Onnx__TensorProto *stored, host_tensor *out, graft_error *error)
{
    *out = (host_tensor){.tensor = {.shape.rank = (int32_t)stored->n_dims,
                                    .type = element_storage(stored->data_type)},
                         .element = stored->data_type};
    for (size_t axis = 0; axis < stored->n_dims && axis < GRAFT_MAX_RANK; axis++)
        out->tensor.shape.sizes[axis] = stored->dims[axis];
    return element_format(stored->data_type, &(number_format){0}, error) &&
           shape_check(out->tensor.shape, error);
}

static const char *external_entry(const Onnx__TensorProto *stored, const char *key)
{
    for (size_t i = 0; i < stored->n_external_data; i++)
        if (stored->external_data[i]->key && !strcmp(stored->external_data[i]->key, key))
            return stored->external_data[i]->value;
    return NULL;
}

/* The name is checked before the file system is asked, and again once links are resolved. */
static bool find_external(arena *memory, const char *path, const char *location, char *found,
                          graft_error *error)
{
    char folder[PATH_MAX];
    if (*location != '/' && !strstr(arena_format(memory, "/%s/", location), "/../")) {
        const char *beside = path_beside(memory, path, arena_format(memory, "./%s", location));
        if (!realpath(path_beside(memory, path, "."), folder) || !realpath(beside, found))
            return fail_system(location, "open the weights", errno, error);
        size_t length = strlen(folder);
        if (!strncmp(found, folder, length) && (found[length] == '/' || length == 1))
            return true;
    }
    return FAIL(error, GRAFT_INVALID, "its file \"%s\" is outside the model's folder", location);
}

static bool read_external(arena *memory, const Onnx__TensorProto *stored, const char *path,
                          int64_t bytes, span *raw, graft_error *error)
{
    const char *location = external_entry(stored, "location");
    const char *offset_text = external_entry(stored, "offset");
    const char *length_text = external_entry(stored, "length");
    int64_t offset = 0;
    int64_t length = bytes;
    char found[PATH_MAX];
    struct stat status;
    if (!path || !location)
        return FAIL(error, GRAFT_INVALID, "its values are external, but no file is named");
    if ((offset_text && !parse_integer(offset_text, 0, MOST_ELEMENTS, &offset, error)) ||
        (length_text && !parse_integer(length_text, bytes, bytes, &length, error)))
        return FAIL_AT(error, "its offset or length");
    if (!find_external(memory, path, location, found, error))
        return false;
    if (stat(found, &status) || !S_ISREG(status.st_mode) || status.st_size < offset + bytes)
        return FAIL(error, GRAFT_INVALID,
                    "%s: not a file, or truncated: it lacks %" PRId64 " bytes from byte %" PRId64,
                    location, bytes, offset);
    void *values = arena_allocate(memory, (size_t)bytes, 1);
    *raw = (span){values, (size_t)bytes};
    FILE *file = fopen(found, "rbe");
    bool done = (file && !fseeko(file, offset, SEEK_SET) &&
                 fread(values, 1, raw->bytes, file) == raw->bytes) ||
                fail_system(location, "read", errno, error);
    if (file)
        fclose(file);
    return done;
}

/* Narrow types take an int32 each, and uint32 a uint64; the low bytes hold the number. */
static span listed_values(const Onnx__TensorProto *stored, number_format format, size_t *stride)
{
    if (format.kind == 'f' && format.bytes > 2) {
        *stride = (size_t)format.bytes;
        return format.bytes == 4 ? (span){stored->float_data, stored->n_float_data * 4}
                                 : (span){stored->double_data, stored->n_double_data * 8};
    }
    *stride = 8;
    if (format.kind == 'u' && format.bytes > 2)
        return (span){stored->uint64_data, stored->n_uint64_data * 8};
    if (format.bytes == 8)
        return (span){stored->int64_data, stored->n_int64_data * 8};
    *stride = 4;
    return (span){stored->int32_data, stored->n_int32_data * 4};
}

static void convert(number_format format, const uint8_t *from, size_t stride, host_tensor *out,
                    int32_t *to)
{
    const bool floats = out->tensor.type == GRAFT_FLOAT32;
    const int64_t count = graft_shape_count(&out->tensor.shape);
    if (floats && stride == (size_t)format.bytes) {
        numbers_convert(format, from, count, to, NULL);
        return;
    }
    for (int64_t i = 0; i < count; i++, from += stride) {
        if (number_type(format) == GRAFT_UINT8) {
            to[i] = out->element == ELEMENT_BOOL ? *from != 0 : *from;
        } else if (!numbers_convert(format, from, 1, &to[i], NULL)) {
            to[i] = format.kind == 'i' && from[format.bytes - 1] > INT8_MAX ? INT32_MIN : INT32_MAX;
            out->clamped = true;
        }
    }
}

bool tensor_decode(arena *memory, Onnx__TensorProto *stored, const char *path, host_tensor *out,
                   graft_error *error)
{
    number_format format;
    if (!tensor_describe(stored, out, error) || !element_format(out->element, &format, error))
        return false;
    const int64_t count = graft_shape_count(&out->tensor.shape);
    size_t stride = (size_t)format.bytes;
    span raw = {stored->raw_data.data, stored->raw_data.len};
    if (stored->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) {
        if (!read_external(memory, stored, path, count * format.bytes, &raw, error))
            return false;
        tensor_encode(memory, stored, out->element, out->tensor.shape, raw);
    } else if (!stored->has_raw_data) {
        raw = listed_values(stored, format, &stride);
    }
    if (raw.bytes != (size_t)count * stride)
        return FAIL(error, GRAFT_INVALID, "its shape %s needs %" PRId64 " values, but it has %zu",
                    shape_phrase(out->tensor.shape).chars, count, raw.bytes / stride);
    if (count && out->element == ELEMENT_FLOAT) {
        out->tensor.values = raw.data;
        return true;
    }
    int32_t *values = ARENA_NEW(memory, int32_t, count);
    if (count)
        convert(format, raw.data, stride, out, values);
    out->tensor.values = values;
    return true;
}

void tensor_encode(arena *memory, Onnx__TensorProto *stored, int element, graft_shape shape,
                   span values)
{
    char *name = stored->name;
    onnx__tensor_proto__init(stored);
    stored->name = name;
    stored->n_dims = (size_t)shape.rank;
    stored->dims = arena_copy(memory, shape.sizes, sizeof shape.sizes);
    stored->has_data_type = true;
    stored->data_type = element;
    stored->has_raw_data = true;
    stored->raw_data = (ProtobufCBinaryData){values.bytes, (uint8_t *)values.data};
}

typedef struct tensor_file {
    arena memory;
    const char *path;
    host_tensor read;
    graft_error *error;
} tensor_file;

static bool read_file(void *context)
{
    tensor_file *file = context;
    Onnx__TensorProto *stored =
        message_read(&file->memory, &onnx__tensor_proto__descriptor, file->path, file->error);
    if (stored && !tensor_decode(&file->memory, stored, file->path, &file->read, file->error))
        return FAIL_AT(file->error, "%s", file->path);
    return stored && (!file->read.clamped || FAIL(file->error, GRAFT_INVALID,
                                                  "%s: a value does not fit in int32", file->path));
}

bool graft_onnx_tensor_load(const char *path, graft_tensor *tensor, graft_error *error)
{
    PLAIN_FLOATS;
    if (!path || !tensor)
        return FAIL(error, GRAFT_INVALID, "reading a tensor needs a path and a place for it");
    tensor_file file = {.path = path, .error = error};
    void *values = arena_guard(&file.memory, read_file, &file, error)
                       ? allocate(tensor_bytes(&file.read.tensor) + 1, 1, error)
                       : NULL;
    *tensor = file.read.tensor;
    tensor->values = values ? memcpy(values, tensor->values, tensor_bytes(tensor)) : NULL;
    arena_free(&file.memory);
    return values;
}
