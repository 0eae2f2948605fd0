#include "io/tensor.h"

#include "base/shape.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "the file writers assume a little-endian host");

graft_type number_type(number_format format)
{
    if (format.kind == 'f' || format.kind == 'B')
        return GRAFT_FLOAT32;
    return format.kind == 'u' && format.bytes == 1 ? GRAFT_UINT8 : GRAFT_INT32;
}

static float half_to_float(uint32_t bits)
{
    int exponent = (int)(bits >> 10 & 31);
    uint32_t fraction = bits & 1023;
    float magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                      : exponent     ? ldexpf((float)(fraction + 1024), exponent - 25)
                                     : ldexpf((float)fraction, -24);
    return bits & 0x8000 ? -magnitude : magnitude;
}

static float to_float(number_format format, uint64_t bits)
{
    if (format.bytes == 2)
        return format.kind == 'B' ? bits_float((uint32_t)bits << 16)
                                  : half_to_float((uint32_t)bits);
    double wide;
    memcpy(&wide, &bits, sizeof wide);
    return format.bytes == 4 ? bits_float((uint32_t)bits) : (float)wide;
}

static uint64_t bits_at(number_format format, const uint8_t *bytes)
{
    uint64_t bits = 0;
    switch (format.bytes) {
    case 8: memcpy(&bits, bytes, 8); break;
    case 4: memcpy(&bits, bytes, 4); break;
    case 2: memcpy(&bits, bytes, 2); break;
    default: bits = *bytes;
    }
    return format.big_endian ? __builtin_bswap64(bits) >> (64 - 8 * format.bytes) : bits;
}

bool numbers_convert(number_format format, const void *from, int64_t count, void *to,
                     graft_error *error)
{
    graft_type type = number_type(format);
    if (type == GRAFT_UINT8 || (format.bytes == 4 && format.kind != 'u' && !format.big_endian)) {
        memmove(to, from, (size_t)count * graft_type_size(type));
        return true;
    }
    const int unused = 64 - 8 * format.bytes;
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = bits_at(format, (const uint8_t *)from + i * format.bytes);
        int64_t integer = format.kind == 'i' ? (int64_t)(bits << unused) >> unused : (int64_t)bits;
        if (type == GRAFT_INT32 &&
            (integer > INT32_MAX || integer < (format.kind == 'i' ? INT32_MIN : 0)))
            return FAIL(error, GRAFT_INVALID,
                        "element %" PRId64 " does not fit in int32; save the array as floats", i);
        uint32_t word =
            type == GRAFT_INT32 ? (uint32_t)integer : float_bits(to_float(format, bits));
        memcpy((char *)to + i * 4, &word, sizeof word);
    }
    return true;
}

bool numbers_read(reader *in, number_format format, graft_tensor *tensor, graft_error *error)
{
    if (!shape_check(tensor->shape, error))
        return FAIL_AT(error, "%s", in->path);
    tensor->type = number_type(format);
    int64_t count = graft_shape_count(&tensor->shape);
    void *raw = reader_take_new(in, (uint64_t)(count * format.bytes), "its values", error);
    if (!raw)
        return false;
    bool in_place = (size_t)format.bytes == graft_type_size(tensor->type);
    void *values = in_place ? raw : allocate(tensor_bytes(tensor), 1, error);
    tensor->values = values;
    bool done = values && numbers_convert(format, raw, count, values, error);
    if (!in_place)
        free(raw);
    return done || FAIL_AT(error, "%s", in->path);
}

size_t tensor_bytes(const graft_tensor *tensor)
{
    return (size_t)graft_shape_count(&tensor->shape) * graft_type_size(tensor->type);
}

bool tensor_accept(const graft_tensor *given, graft_tensor *accepted, graft_error *error)
{
    if (!given || (unsigned)given->type > GRAFT_UINT8)
        return FAIL(error, GRAFT_INVALID, "a tensor is missing or has an unknown type");
    *accepted = *given;
    accepted->type = given->type ? given->type : GRAFT_FLOAT32;
    return shape_check(given->shape, error) &&
           (given->values || !tensor_bytes(accepted) ||
            FAIL(error, GRAFT_INVALID, "a tensor has no values"));
}

int64_t tensor_find_nonfinite(const graft_tensor *tensor)
{
    const float *values = tensor->values;
    int64_t count = tensor->type == GRAFT_FLOAT32 ? graft_shape_count(&tensor->shape) : 0;
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return i;
    return -1;
}

typedef bool format_reader(reader *in, const uint8_t *magic, graft_tensor *tensor,
                           graft_error *error);

static format_reader *find_reader(const uint8_t *magic)
{
    return !memcmp(magic, "\0\0", 2) ? idx_read : !memcmp(magic, "\x93NUM", 4) ? npy_read : NULL;
}

bool tensor_recognise(const uint8_t *magic)
{
    return find_reader(magic);
}

bool tensor_read(reader *in, graft_tensor *tensor, graft_error *error)
{
    *tensor = (graft_tensor){0};
    uint8_t magic[MAGIC_BYTES];
    if (!reader_take(in, magic, sizeof magic, "its header", error))
        return false;
    if (!find_reader(magic))
        return FAIL(error, GRAFT_INVALID, "%s: not an IDX or .npy file", in->path);
    if (find_reader(magic)(in, magic, tensor, error) && reader_finish(in, error))
        return true;
    free((void *)tensor->values);
    tensor->values = NULL;
    return false;
}
