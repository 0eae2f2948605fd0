#include "io/safetensors.h"

#include "base/shape.h"
#include "base/words.h"
#include "io/npz.h"

#include <stdlib.h>

enum { SMALL_TENSOR_BYTES = 1 << 14 };
enum { LONGEST_HEADER = 100 * 1000 * 1000 }; /* the format's own limit */

static const struct {
    const char *name;
    number_format format;
} types[] = {
    {"F32", {'f', 4, false}},  {"F64", {'f', 8, false}}, {"F16", {'f', 2, false}},
    {"BF16", {'B', 2, false}}, {"I64", {'i', 8, false}}, {"I32", {'i', 4, false}},
    {"I16", {'i', 2, false}},  {"I8", {'i', 1, false}},  {"U8", {'u', 1, false}},
    {"U64", {'u', 8, false}},  {"U32", {'u', 4, false}}, {"U16", {'u', 2, false}},
    {"BOOL", {'u', 1, false}},
};

typedef struct entry {
    number_format format;
    graft_shape shape;
    json_int_t begin, end;
} entry;

json_t *shape_to_json(graft_shape shape)
{
    json_t *sizes = json_array();
    for (int axis = 0; axis < shape.rank; axis++) {
        if (json_array_append_new(sizes, json_integer(shape.sizes[axis]))) {
            json_decref(sizes);
            return NULL;
        }
    }
    return sizes;
}

bool shape_from_json(const json_t *sizes, graft_shape *shape)
{
    if (!json_is_array(sizes) || json_array_size(sizes) > GRAFT_MAX_RANK)
        return false;
    *shape = (graft_shape){.rank = (int32_t)json_array_size(sizes)};
    for (int axis = 0; axis < shape->rank; axis++) {
        const json_t *size = json_array_get(sizes, (size_t)axis);
        shape->sizes[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    return shape_check(*shape, NULL);
}

static bool parse_entry(json_t *description, entry *out, graft_error *error)
{
    const char *type;
    json_t *sizes;
    if (json_unpack(description, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &sizes,
                    "data_offsets", &out->begin, &out->end) ||
        !shape_from_json(sizes, &out->shape))
        return FAIL(error, GRAFT_INVALID, "its dtype, shape or data_offsets is missing or damaged");
    int found = FIND_NAME("dtype", type, types, error);
    if (found < 0)
        return false;
    out->format = types[found].format;
    return (out->begin >= 0 && out->end >= out->begin &&
            out->end - out->begin == graft_shape_count(&out->shape) * out->format.bytes) ||
           FAIL(error, GRAFT_INVALID, "its data_offsets do not fit its shape %s",
                shape_phrase(out->shape).chars);
}

static bool read_header(safetensors *file, reader *in, graft_error *error)
{
    uint64_t length;
    if (!reader_take(in, &length, sizeof length, "its header", error))
        return false;
    if (length > LONGEST_HEADER)
        return FAIL(error, GRAFT_INVALID, "%s: not a safetensors file", file->path);
    char *header = reader_take_new(in, length, "its header", error);
    if (!header)
        return false;
    json_error_t problem;
    file->header = json_loadb(header, length, JSON_REJECT_DUPLICATES, &problem);
    free(header);
    if (!json_is_object(file->header))
        return FAIL(error, GRAFT_INVALID, "%s: the safetensors header is damaged: %s", file->path,
                    file->header ? "it is not an object" : problem.text);
    file->metadata = json_incref(json_object_get(file->header, "__metadata__"));
    json_object_del(file->header, "__metadata__");
    return true;
}

static bool read_values(safetensors *file, reader *in, graft_error *error)
{
    int64_t end = 0;
    uint64_t total = 0;
    for (void *at = json_object_iter(file->header); at;
         at = json_object_iter_next(file->header, at)) {
        entry tensor;
        if (!parse_entry(json_object_iter_value(at), &tensor, error))
            return FAIL_AT(error, "%s: tensor \"%s\"", file->path, json_object_iter_key(at));
        end = max64(end, tensor.end);
        total += (uint64_t)(tensor.end - tensor.begin);
    }
    if (total != (uint64_t)end)
        return FAIL(error, GRAFT_INVALID, "%s: its tensors overlap or leave gaps", file->path);
    if (in->plain && total == in->most_bytes - in->position &&
        total > json_object_size(file->header) * SMALL_TENSOR_BYTES)
        return true;
    file->values = reader_take_new(in, total, "its tensors", error);
    return file->values && reader_finish(in, error);
}

static bool describe(json_t *header, const char *name, const char *type, graft_shape shape,
                     size_t begin, size_t end)
{
    return !json_object_set_new(header, name,
                                json_pack("{s:s, s:o, s:[II]}", "dtype", type, "shape",
                                          shape_to_json(shape), "data_offsets", (json_int_t)begin,
                                          (json_int_t)end));
}

static const char *const type_codes[] = {
    [GRAFT_FLOAT32] = "F32", [GRAFT_INT32] = "I32", [GRAFT_UINT32] = "U32", [GRAFT_UINT8] = "U8"};

static bool add_array(safetensors *file, npz *archive, size_t index, buffer *values,
                      graft_error *error)
{
    graft_tensor tensor;
    if (!npz_read(archive, index, &tensor, error))
        return false;
    const size_t begin = values->bytes;
    char *room = buffer_extend(values, tensor_bytes(&tensor), error);
    if (room)
        memcpy(room, tensor.values, tensor_bytes(&tensor));
    free((void *)tensor.values);
    return room && (describe(file->header, archive->names[index], type_codes[tensor.type],
                             tensor.shape, begin, values->bytes) ||
                    FAIL(error, GRAFT_INVALID, "%s: an array's name is not UTF-8", file->path));
}

static bool read_npz(safetensors *file, graft_error *error)
{
    npz archive;
    buffer values = {0};
    file->header = json_object();
    bool done = npz_open(&archive, file->path, error) && (file->header || FAIL_MEMORY(error));
    for (size_t i = 0; done && i < archive.count; i++)
        done = add_array(file, &archive, i, &values, error);
    file->values = values.data;
    npz_close(&archive);
    return done;
}

bool safetensors_open(safetensors *file, const char *path, graft_error *error)
{
    *file = (safetensors){.path = path};
    reader *in = &file->in;
    uint8_t magic[MAGIC_BYTES];
    return reader_open(in, path, error) && reader_peek(in, magic, error) &&
           (npz_recognise(magic) ? read_npz(file, error)
                                 : read_header(file, in, error) && read_values(file, in, error));
}

void safetensors_close(safetensors *file)
{
    json_decref(file->header);
    json_decref(file->metadata);
    free(file->values);
    reader_close(&file->in);
}

bool safetensors_take(const safetensors *file, const char *name, graft_shape shape, graft_type type,
                      void *values, graft_error *error)
{
    entry tensor;
    if (!parse_entry(json_object_get(file->header, name), &tensor, NULL))
        return FAIL(error, GRAFT_INVALID, "%s: the tensor \"%s\" is missing", file->path, name);
    if (!shape_equal(tensor.shape, shape) || number_type(tensor.format) != type)
        return FAIL(error, GRAFT_INVALID,
                    "%s: the tensor \"%s\" is %s %s, but the layers need %s %s", file->path, name,
                    type_name(number_type(tensor.format)), shape_phrase(tensor.shape).chars,
                    type_name(type), shape_phrase(shape).chars);
    const int64_t count = graft_shape_count(&shape);
    if (!values)
        return true;
    if (file->values)
        return numbers_convert(tensor.format, file->values + tensor.begin, count, values, error) ||
               FAIL_AT(error, "%s: tensor \"%s\"", file->path, name);
    reader part = reader_part(&file->in, file->in.position + (uint64_t)tensor.begin,
                              (uint64_t)(tensor.end - tensor.begin));
    return numbers_take(&part, tensor.format, count, values, error) ||
           FAIL_AT(error, "tensor \"%s\"", name);
}

static size_t saved_size(graft_type type)
{
    return type == GRAFT_INT32 ? sizeof(int64_t) : graft_type_size(type);
}

/* The widest types go first, so that every tensor is aligned. `wide` has room for the integers. */
static bool lay_out(json_t *header, const named_tensor *tensors, size_t count, int64_t *wide,
                    span *parts)
{
    size_t offset = 0;
    for (size_t size = sizeof *wide; size; size /= 2) {
        for (const named_tensor *next = tensors; next < tensors + count; next++) {
            const graft_tensor *tensor = &next->tensor;
            if (saved_size(tensor->type) != size)
                continue;
            const bool widens = tensor->type == GRAFT_INT32;
            const size_t elements = (size_t)graft_shape_count(&tensor->shape);
            *parts++ = (span){widens ? wide : tensor->values, elements * size};
            for (size_t i = 0; widens && i < elements; i++)
                *wide++ = ((const int32_t *)tensor->values)[i];
            if (!describe(header, next->name, widens ? "I64" : type_codes[tensor->type],
                          tensor->shape, offset, offset + elements * size))
                return false;
            offset += elements * size;
        }
    }
    return true;
}

bool safetensors_save(const char *path, const named_tensor *tensors, size_t count, json_t *metadata,
                      graft_error *error)
{
    enum { LEADING_PARTS = 3 };
    json_t *header = json_pack("{s:O}", "__metadata__", metadata);
    span *parts = allocate(count + LEADING_PARTS, sizeof *parts, NULL);
    int64_t integers = 0;
    for (size_t i = 0; i < count; i++)
        if (tensors[i].tensor.type == GRAFT_INT32)
            integers += graft_shape_count(&tensors[i].tensor.shape);
    int64_t *wide = allocate((size_t)integers, sizeof *wide, NULL);
    char *json =
        header && parts && wide && lay_out(header, tensors, count, wide, parts + LEADING_PARTS)
            ? json_dumps(header, JSON_COMPACT)
            : NULL;
    bool done = json || FAIL_MEMORY(error);
    if (done) {
        uint64_t length = (uint64_t)round_up((int64_t)strlen(json), 8);
        parts[0] = (span){&length, sizeof length};
        parts[1] = (span){json, strlen(json)};
        parts[2] = (span){"        ", length - strlen(json)};
        done = file_replace(path, parts, count + LEADING_PARTS, true, error);
    }
    free(json);
    free(wide);
    free(parts);
    json_decref(header);
    return done;
}
