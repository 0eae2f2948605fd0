/* NumPy's .npy, versions 1 to 3: a magic string, a Python dict of type, order and shape, the
 * values. */
#include "io/tensor.h"

#include "base/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONGEST_HEADER = 1 << 16, HEADER_ALIGNMENT = 64 };

static const char *skip(const char *at, const char *letters)
{
    return at + strspn(at, letters);
}

static const char *field(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    return at ? skip(at + strlen(key), "'\": ") : "";
}

static bool parse_format(const char *type, number_format *format)
{
    if (strlen(type) < 4 || !strchr("<>|=", type[0]) || !strchr("fiub", type[1]) ||
        !strchr("1248", type[2]) || !strchr("'\"", type[3]))
        return false;
    *format =
        (number_format){(char)(type[1] == 'b' ? 'i' : type[1]), type[2] - '0', type[0] == '>'};
    return format->kind != 'f' || format->bytes > 1;
}

static bool parse_shape(const char *at, graft_shape *shape)
{
    if (*at != '(')
        return false;
    for (at = skip(at + 1, " "); *at >= '0' && *at <= '9' && shape->rank < GRAFT_MAX_RANK;) {
        char *end;
        shape->sizes[shape->rank++] = strtoll(at, &end, 10);
        at = skip(end, "L, ");
    }
    return *at == ')';
}

static bool to_row_major(graft_tensor *tensor, graft_error *error)
{
    graft_view plain = view_dense(tensor->shape, tensor->type, GRAFT_ROW_MAJOR);
    graft_view stored = plain;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        stored.strides[axis] = axis ? stored.strides[axis - 1] * tensor->shape.sizes[axis - 1] : 1;
    void *values = allocate(tensor_bytes(tensor), 1, error);
    if (!values)
        return false;
    view_copy(&plain, values, &stored, tensor->values);
    free((void *)tensor->values);
    tensor->values = values;
    return true;
}

static bool read_values(reader *in, const char *header, graft_tensor *tensor, graft_error *error)
{
    const char *type = field(header, "descr");
    const char *order = field(header, "fortran_order");
    number_format format;
    if (!parse_shape(field(header, "shape"), &tensor->shape) || (*order != 'T' && *order != 'F'))
        return FAIL(error, GRAFT_INVALID, "%s: the .npy header is damaged, or has over %d axes",
                    in->path, GRAFT_MAX_RANK);
    if (!parse_format(type, &format))
        return FAIL(
            error, GRAFT_INVALID,
            "%s: the type '%.*s' is not a plain integer, float or bool; convert it with astype()",
            in->path, (int)min64(20, (int64_t)strcspn(type, "'\"")), type);
    return numbers_read(in, format, tensor, error) &&
           (*order == 'F' || to_row_major(tensor, error));
}

bool npy_read(reader *in, const uint8_t *magic, graft_tensor *tensor, graft_error *error)
{
    (void)magic;
    uint8_t version[4]; /* "PY", major, minor */
    uint32_t length = 0;
    if (!reader_take(in, version, sizeof version, "its header", error) ||
        !reader_take(in, &length, version[2] == 1 ? 2 : 4, "its header", error))
        return false;
    if (memcmp(version, "PY", 2) != 0 || version[2] < 1 || version[2] > 3 ||
        length > LONGEST_HEADER)
        return FAIL(error, GRAFT_INVALID, "%s: not a .npy file of version 1 to 3", in->path);
    char *header = reader_take_new(in, length, "its header", error);
    bool done = header && read_values(in, header, tensor, error);
    free(header);
    return done;
}

span npy_header(char *header, const graft_tensor *tensor)
{
    static const char *const types[] = {[GRAFT_FLOAT32] = "<f4",
                                        [GRAFT_INT32] = "<i4",
                                        [GRAFT_UINT32] = "<u4",
                                        [GRAFT_UINT8] = "|u1"};
    size_t length = (size_t)snprintf(
        header, NPY_HEADER_BYTES,
        "\x93NUMPY\x01...{'descr': '%s', 'fortran_order': False, 'shape': (", types[tensor->type]);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        length += (size_t)snprintf(header + length, NPY_HEADER_BYTES - length, "%" PRId64 ", ",
                                   tensor->shape.sizes[axis]);
    size_t padded = (size_t)round_up((int64_t)length + 3, HEADER_ALIGNMENT);
    snprintf(header + length, NPY_HEADER_BYTES - length, "%-*s\n", (int)(padded - length - 1),
             ")}");
    const uint8_t minor_and_length[] = {0, (uint8_t)(padded - 10), (uint8_t)((padded - 10) >> 8)};
    memcpy(header + 7, minor_and_length, sizeof minor_and_length);
    return (span){header, padded};
}

bool graft_tensor_save(const graft_tensor *given, const char *path, graft_error *error)
{
    graft_tensor tensor;
    if (!tensor_accept(given, &tensor, error) ||
        (!path && !FAIL(error, GRAFT_INVALID, "there is no output path")))
        return false;
    char header[NPY_HEADER_BYTES];
    const span parts[] = {npy_header(header, &tensor), {tensor.values, tensor_bytes(&tensor)}};
    return file_replace(path, parts, LENGTH(parts), true, error);
}
