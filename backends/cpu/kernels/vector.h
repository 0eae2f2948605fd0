/* What differs between instruction sets. The build sets ISA to the set's name. */
#ifndef CPU_KERNELS_VECTOR_H
#define CPU_KERNELS_VECTOR_H

#include "cpu/kernel.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

/* The microkernel keeps PANEL_ROWS x 2 vectors of sums in registers: 24 of 32, or 12 of 16. */
#if defined(__AVX512F__) || defined(__aarch64__)
#define PANEL_ROWS 12
#else
#define PANEL_ROWS 6
#endif
#define PANEL_COLUMNS ((int64_t)2 * LANES)

#define JOIN_NOW(a, b) a##_##b
#define JOIN(a, b) JOIN_NOW(a, b)
#define FOR_ISA(name) JOIN(name, ISA)

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define EACH_LANE(lane, count)                                                                     \
    _Pragma("omp simd") for (int64_t lane = 0; (lane) < (count); (lane)++)

typedef float floats __attribute__((vector_size(LANES * 4), aligned(4), may_alias));
typedef int32_t ints __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

typedef uint32_t words __attribute__((vector_size(LANES * 4), aligned(4), may_alias));
typedef uint64_t word_pairs __attribute__((vector_size(LANES * 4)));

/* Multiplies the low word of each pair. */
INLINE word_pairs multiply_wide(word_pairs pairs, uint32_t factor)
{
#if defined(__AVX512F__)
    return (word_pairs)_mm512_mul_epu32((__m512i)pairs, _mm512_set1_epi32((int)factor));
#elif defined(__AVX2__)
    return (word_pairs)_mm256_mul_epu32((__m256i)pairs, _mm256_set1_epi32((int)factor));
#else
    return (pairs & UINT32_MAX) * factor;
#endif
}

INLINE words multiply_high(uint32_t factor, words values)
{
    word_pairs even = multiply_wide((word_pairs)values, factor);
    word_pairs odd = multiply_wide((word_pairs)values >> 32, factor);
    return (words)(even >> 32 | (odd & ~(uint64_t)UINT32_MAX));
}

/* These two touch only the first `count` words of memory, which is fewer than LANES. */
INLINE floats load_some(const void *from, int64_t count)
{
#if defined(__AVX512F__)
    return (floats)_mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), from);
#elif defined(__AVX2__)
    return (floats)_mm256_maskload_ps(from, (__m256i)((ints){0, 1, 2, 3, 4, 5, 6, 7} < (int)count));
#else
    floats values = {0};
    memcpy(&values, from, (size_t)count * sizeof(float));
    return values;
#endif
}

INLINE void store_some(void *to, floats values, int64_t count)
{
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), (__m512)values);
#elif defined(__AVX2__)
    _mm256_maskstore_ps(to, (__m256i)((ints){0, 1, 2, 3, 4, 5, 6, 7} < (int)count), (__m256)values);
#else
    memcpy(to, &values, (size_t)count * sizeof(float));
#endif
}

/* Inline, since the runs are mostly a few vectors long. */
INLINE void copy_words(void *to, const void *from, int64_t count)
{
    int64_t whole = count / LANES;
    for (int64_t i = 0; i < whole; i++)
        ((floats *)to)[i] = ((const floats *)from)[i];
    if (count % LANES)
        store_some((floats *)to + whole, load_some((const floats *)from + whole, count % LANES),
                   count % LANES);
}

INLINE void fill_words(void *to, uint32_t word, int64_t count)
{
    floats values = (floats)((words){0} + word);
    int64_t whole = count / LANES;
    for (int64_t i = 0; i < whole; i++)
        ((floats *)to)[i] = values;
    if (count % LANES)
        store_some((floats *)to + whole, values, count % LANES);
}

/* Sets the point's axes from `first` to before `end` from their row-major index. */
INLINE void set_point(const nest *loops, int first, int end, int64_t index, int64_t *point)
{
    for (int axis = end - 1; axis > first; axis--) {
        point[axis] = index % loops->sizes[axis];
        index /= loops->sizes[axis];
    }
    point[first] = index;
}

INLINE int64_t element_at(const nest *loops, const nest_access *access, const int64_t *point)
{
    int64_t number = access->offset;
    for (int axis = 0; axis < loops->rank; axis++)
        number += point[axis] * access->strides[axis];
    return number;
}

/* Rows x columns points from `point` on. In buffers, rows lie `pitch` words apart. */
typedef struct tile {
    int64_t point[NEST_RANK];
    int64_t rows, columns, pitch;
    const uint32_t *results[MOST_FOLDS];
    int64_t result_pitch;
} tile;

#define evaluate FOR_ISA(evaluate)
#define compute FOR_ISA(compute)
#define pack_left FOR_ISA(pack_left)
#define pack_right FOR_ISA(pack_right)
#define fold_unit FOR_ISA(fold_unit)
#define multiply_unit FOR_ISA(multiply_unit)
#define transform_unit FOR_ISA(transform_unit)
#define transpose FOR_ISA(transpose)

void evaluate(const nest *loops, const routine *code, workspace *space, const tile *at);
/* One arithmetic instruction on `count` words. An input advances by its step for each vector. */
void compute(const instruction *next, uint32_t *out, const uint32_t *const *inputs,
             const int64_t *steps, int64_t count);

typedef struct range {
    int64_t first, count;
} range;

/* `point` gives the batch. Element (row, k) goes to row * PANEL_PITCH + k if this returns 0, and
 * else to k * pitch + row, where pitch is what it returns. */
int64_t pack_left(const nest *loops, const float *array, const int64_t *point, range rows,
                  range depth, float *out);
/* Makes panels of PANEL_COLUMNS columns, each [depth][PANEL_COLUMNS], padded with zeros. */
void pack_right(const nest *loops, const float *array, const int64_t *point, range columns,
                range depth, float *out);

/* Up to LANES rows of up to LANES words become as many whole vectors, `pitch` words apart. */
void transpose(const float *from, int64_t stride, int64_t columns, int64_t depth, float *to,
               int64_t pitch);

void transform_unit(const job *work, workspace *space, int64_t unit);
void fold_unit(const job *work, workspace *space, int64_t unit);
void multiply_unit(const job *work, workspace *space, int64_t unit);

#endif
