#include "io/safetensors.h"

#include "base/shape.h"
#include "base/words.h"

#include <stdlib.h>

enum { LONGEST_HEADER = 100 * 1000 * 1000 }; /* the format's own limit */

static const struct {
    const char *name;
    number_format format;
} types[] = {
    {"F32", {'f', 4, false}},  {"F64", {'f', 8, false}}, {"F16", {'f', 2, false}},
    {"BF16", {'B', 2, false}}, {"I64", {'i', 8, false}}, {"I32", {'i', 4, false}},
    {"I16", {'i', 2, false}},  {"I8", {'i', 1, false}},  {"U8", {'u', 1, false}},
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
    file->values = reader_take_new(in, total, "its tensors", error);
    return file->values && reader_finish(in, error);
}

bool safetensors_open(safetensors *file, const char *path, graft_error *error)
{
    *file = (safetensors){.path = path};
    reader in;
    bool done = reader_open(&in, path, error) && read_header(file, &in, error) &&
                read_values(file, &in, error);
    reader_close(&in);
    return done;
}

void safetensors_close(safetensors *file)
{
    json_decref(file->header);
    json_decref(file->metadata);
    free(file->values);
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
    return numbers_convert(tensor.format, file->values + tensor.begin, graft_shape_count(&shape),
                           values, error) ||
           FAIL_AT(error, "%s: tensor \"%s\"", file->path, name);
}

/* The 8-byte counters go first, so that every tensor is aligned. */
static bool lay_out(json_t *header, const named_tensor *tensors, size_t count, int64_t *counters,
                    span *parts)
{
    json_int_t offset = 0;
    for (size_t turn = 0; turn < 2 * count; turn++) {
        const named_tensor *next = &tensors[turn < count ? turn : turn - count];
        bool counter = next->tensor.type == GRAFT_INT32;
        if (counter != (turn < count))
            continue;
        *parts = (span){next->tensor.values, tensor_bytes(&next->tensor)};
        if (counter) {
            *counters = *(const int32_t *)next->tensor.values;
            *parts = (span){counters++, sizeof *counters};
        }
        json_int_t begin = offset;
        offset += (json_int_t)parts++->bytes;
        if (json_object_set_new(header, next->name,
                                json_pack("{s:s, s:o, s:[II]}", "dtype", counter ? "I64" : "F32",
                                          "shape", shape_to_json(next->tensor.shape),
                                          "data_offsets", begin, offset)))
            return false;
    }
    return true;
}

bool safetensors_save(const char *path, const named_tensor *tensors, size_t count, json_t *metadata,
                      graft_error *error)
{
    enum { LEADING_PARTS = 3 };
    json_t *header = json_pack("{s:O}", "__metadata__", metadata);
    span *parts = allocate(count + LEADING_PARTS, sizeof *parts, NULL);
    int64_t *counters = allocate(count, sizeof *counters, NULL);
    char *json = header && parts && counters &&
                         lay_out(header, tensors, count, counters, parts + LEADING_PARTS)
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
    free(counters);
    free(parts);
    json_decref(header);
    return done;
}
