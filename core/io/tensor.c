#include "io/tensor.h"

#include "base/shape.h"
#include "io/workers.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "the file writers assume a little-endian host");

graft_type number_type(number_format format)
{
    if (format.kind == 'f' || format.kind == 'B')
        return GRAFT_FLOAT32;
    return format.kind == 'u' && format.bytes == 1 ? GRAFT_UINT8 : GRAFT_INT32;
}

/* Without branches, so that its loop is vectorised. */
static inline uint32_t half_to_float(uint32_t bits)
{
    const uint32_t exponent = bits & 0x7c00;
    const uint32_t rebased =
        ((bits & 0x7fff) << 13) + (exponent == 0x7c00 ? 224U << 23 : 112U << 23);
    const uint32_t subnormal = float_bits((float)(int32_t)(bits & 1023) * 0x1p-24F);
    const uint32_t is_normal = -(uint32_t)(exponent != 0);
    return (bits & 0x8000) << 16 | (rebased & is_normal) | (subnormal & ~is_normal);
}

#define UNROLLED static inline __attribute__((always_inline))

UNROLLED uint64_t bits_at(number_format format, const uint8_t *bytes)
{
    uint16_t two;
    uint32_t four;
    uint64_t eight;
    switch (format.bytes) {
    case 8: memcpy(&eight, bytes, 8); return format.big_endian ? __builtin_bswap64(eight) : eight;
    case 4: memcpy(&four, bytes, 4); return format.big_endian ? __builtin_bswap32(four) : four;
    case 2: memcpy(&two, bytes, 2); return format.big_endian ? __builtin_bswap16(two) : two;
    default: return *bytes;
    }
}

UNROLLED uint32_t to_word(number_format format, uint64_t bits)
{
    double wide;
    memcpy(&wide, &bits, sizeof wide);
    if (format.kind == 'f' && format.bytes != 4)
        return format.bytes == 2 ? half_to_float((uint32_t)bits) : float_bits((float)wide);
    if (format.kind == 'i' && format.bytes < 4)
        return (uint32_t)(format.bytes == 2 ? (int16_t)bits : (int8_t)bits);
    return (uint32_t)bits << (format.kind == 'B' ? 16 : 0);
}

/* Not 0 for an integer outside int32. */
UNROLLED uint64_t excess_of(number_format format, uint64_t bits)
{
    return format.kind == 'u'                        ? bits >> 31
           : format.kind == 'i' && format.bytes == 8 ? (bits + 0x80000000) >> 32
                                                     : 0;
}

UNROLLED bool convert_as(number_format format, const uint8_t *restrict from, int64_t count,
                         uint32_t *restrict to)
{
    uint64_t excess = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t bits = bits_at(format, from + i * format.bytes);
        excess |= excess_of(format, bits);
        to[i] = to_word(format, bits);
    }
    return !excess;
}

/* Each format gets a loop of its own. */
static bool convert(number_format format, const void *from, int64_t count, void *to)
{
#define FORMAT(its_kind, its_bytes)                                                                \
    case (its_kind)*16 + (its_bytes):                                                              \
        return format.big_endian                                                                   \
                   ? convert_as((number_format){its_kind, its_bytes, true}, from, count, to)       \
                   : convert_as((number_format){its_kind, its_bytes, false}, from, count, to)
    switch (format.kind * 16 + format.bytes) {
        FORMAT('f', 2);
        FORMAT('f', 4);
        FORMAT('f', 8);
        FORMAT('B', 2);
        FORMAT('i', 1);
        FORMAT('i', 2);
        FORMAT('i', 4);
        FORMAT('i', 8);
        FORMAT('u', 2);
        FORMAT('u', 4);
    default: return convert_as((number_format){'u', 8, format.big_endian}, from, count, to);
    }
}

static bool number_is_native(number_format format)
{
    return number_type(format) == GRAFT_UINT8 ||
           (format.bytes == 4 && format.kind != 'u' && !format.big_endian);
}

/* `first` is the place of these numbers in their array. */
static bool convert_part(number_format format, const uint8_t *from, int64_t first, int64_t count,
                         uint32_t *to, graft_error *error)
{
    if (convert(format, from, count, to + first))
        return true;
    while (!excess_of(format, bits_at(format, from))) {
        from += format.bytes;
        first++;
    }
    return FAIL(error, GRAFT_INVALID,
                "element %" PRId64 " does not fit in int32; save the array as floats", first);
}

bool numbers_convert(number_format format, const void *from, int64_t count, void *to,
                     graft_error *error)
{
    if (!number_is_native(format))
        return convert_part(format, from, 0, count, to, error);
    memcpy(to, from, (size_t)(count * format.bytes));
    return true;
}

bool numbers_take(reader *in, number_format format, int64_t count, void *to, graft_error *error)
{
    enum { PART_BYTES = 1 << 18 }; /* it stays in the cache, and zlib does not buffer so much */
    if (number_is_native(format))
        return reader_take(in, to, (uint64_t)(count * format.bytes), "its values", error);
    const int64_t most = min64(count, PART_BYTES / format.bytes);
    uint8_t *raw = allocate((size_t)most, (size_t)format.bytes, error);
    bool done = raw;
    for (int64_t first = 0; done && first < count; first += most) {
        const int64_t part = min64(most, count - first);
        done =
            reader_take(in, raw, (uint64_t)(part * format.bytes), "its values", error) &&
            (convert_part(format, raw, first, part, to, error) || FAIL_AT(error, "%s", in->path));
    }
    free(raw);
    return done;
}

bool numbers_read(reader *in, number_format format, graft_tensor *tensor, graft_error *error)
{
    if (!shape_check(tensor->shape, error))
        return FAIL_AT(error, "%s", in->path);
    tensor->type = number_type(format);
    const int64_t count = graft_shape_count(&tensor->shape);
    if (!reader_may_hold(in, (uint64_t)(count * format.bytes), "its values", error))
        return false;
    void *values = allocate_unfilled(tensor_bytes(tensor), error);
    tensor->values = values;
    return values ? numbers_take(in, format, count, values, error) : FAIL_AT(error, "%s", in->path);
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

typedef struct search {
    const float *values;
    atomic_bool found;
} search;

/* An exponent of all ones carries into the sign. */
#define CARRY(bits) (((bits)&0x7f800000) + (1 << 23))

static void look_for_nonfinite(void *user, int64_t first, int64_t count)
{
    search *all = user;
    const float *values = all->values + first;
    typedef uint32_t words __attribute__((vector_size(16), aligned(4), may_alias));
    const words *quads = (const words *)values;
    words carries = {0};
    int64_t i = 0;
    for (; i + 16 <= count; i += 16, quads += 4)
        carries |= (CARRY(quads[0]) | CARRY(quads[1])) | (CARRY(quads[2]) | CARRY(quads[3]));
    for (; i < count; i++)
        carries |= CARRY(float_bits(values[i]));
    if ((carries[0] | carries[1] | carries[2] | carries[3]) >> 31)
        all->found = true;
}

int64_t tensor_find_nonfinite(const graft_tensor *tensor)
{
    enum { VALUES_A_THREAD = 1 << 20 };
    const float *values = tensor->values;
    const int64_t count = tensor->type == GRAFT_FLOAT32 ? graft_shape_count(&tensor->shape) : 0;
    search all = {values};
    if (count)
        workers_divide(count, VALUES_A_THREAD, look_for_nonfinite, &all);
    for (int64_t i = 0; all.found && i < count; i++)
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
