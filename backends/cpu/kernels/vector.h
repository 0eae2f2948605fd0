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

/* The microkernel's widest tile is six rows of this many vectors: 24 registers of 32, or 12 of 16.
 */
#if defined(__AVX512F__) || defined(__aarch64__)
#define PANEL_VECTORS 4
#else
#define PANEL_VECTORS 2
#endif
#define PANEL_COLUMNS ((int64_t)PANEL_VECTORS * LANES)

/* For __builtin_shufflevector, over two vectors. FOURFOLD repeats each lane of a quarter. */
#if LANES == 16
#define EVENS 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
#define ODDS 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31
#define HIGH_WORDS 1, 17, 3, 19, 5, 21, 7, 23, 9, 25, 11, 27, 13, 29, 15, 31
#define FOURFOLD(n) FOUR(4 * (n)), FOUR(4 * (n) + 1), FOUR(4 * (n) + 2), FOUR(4 * (n) + 3)
#elif LANES == 8
#define EVENS 0, 2, 4, 6, 8, 10, 12, 14
#define ODDS 1, 3, 5, 7, 9, 11, 13, 15
#define HIGH_WORDS 1, 9, 3, 11, 5, 13, 7, 15
#define FOURFOLD(n) FOUR(2 * (n)), FOUR(2 * (n) + 1)
#else
#define EVENS 0, 2, 4, 6
#define ODDS 1, 3, 5, 7
#define HIGH_WORDS 1, 5, 3, 7
#define FOURFOLD(n) FOUR(n)
#endif
#define FOUR(lane) lane, lane, lane, lane

#define JOIN_NOW(a, b) a##_##b
#define JOIN(a, b) JOIN_NOW(a, b)
#define FOR_ISA(name) JOIN(name, ISA)

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 24")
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
    return __builtin_shufflevector((words)even, (words)odd, HIGH_WORDS);
}

#define LANE_NUMBERS ((ints){EVENS} / 2)

INLINE floats repeated(float number)
{
    return number - (floats){0};
}

/* `mask` comes from a comparison. */
INLINE floats choose(ints mask, floats yes, floats no)
{
    return (floats)((mask & (ints)yes) | (~mask & (ints)no));
}

/* A bit for each lane of a comparison. */
INLINE uint32_t lane_bits(ints mask)
{
#if defined(__AVX512F__)
    return _mm512_movepi32_mask((__m512i)mask);
#elif defined(__AVX2__)
    return (uint32_t)_mm256_movemask_ps((__m256)mask);
#else
    mask &= (ints){1, 2, 4, 8};
    return (uint32_t)(mask[0] | mask[1] | mask[2] | mask[3]);
#endif
}

INLINE ints nan_lanes(floats values)
{
    return values != values; // NOLINT(misc-redundant-expression)
}

INLINE floats magnitudes(floats values)
{
    return (floats)((ints)values & INT32_MAX);
}

/* Lane i of the result is lane places[i] mod LANES. */
INLINE words permuted(words values, ints places)
{
#if defined(__AVX512F__)
    return (words)_mm512_permutexvar_epi32((__m512i)places, (__m512i)values);
#elif defined(__AVX2__)
    return (words)_mm256_permutevar8x32_epi32((__m256i)values, (__m256i)places);
#else
    places &= LANES - 1;
    return (words){values[places[0]], values[places[1]], values[places[2]], values[places[3]]};
#endif
}

/* Writes only the first `count` words, which is fewer than LANES. */
INLINE void store_some(void *to, floats values, int64_t count)
{
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), (__m512)values);
#elif defined(__AVX2__)
    _mm256_maskstore_ps(to, (__m256i)((ints){0, 1, 2, 3, 4, 5, 6, 7} < (int)count), (__m256)values);
#else
    UNROLLED for (int i = 0; i < LANES - 1; i++) if (i < count)((uint32_t *)to)[i] =
        ((words)values)[i];
#endif
}

/* Inline, since the runs are mostly a few vectors long. */
INLINE void copy_words(void *to, const void *from, int64_t count)
{
    int64_t whole = count / LANES;
    for (int64_t i = 0; i < whole; i++)
        ((floats *)to)[i] = ((const floats *)from)[i];
    if (count % LANES)
        store_some((floats *)to + whole, ((const floats *)from)[whole], count % LANES);
}

/* Copies past the cache where it can, which saves reading the lines first. */
INLINE void stream_words(uint32_t *to, const uint32_t *from, int64_t count)
{
#ifdef __AVX2__
    const int64_t head = min64(count, (int64_t)(-(uintptr_t)to / 4 % WIDEST_VECTOR));
    copy_words(to, from, head);
    int64_t done = head;
    for (; done < head + (count - head) / WIDEST_VECTOR * WIDEST_VECTOR; done += LANES)
#if LANES == 16
        _mm512_stream_ps((float *)to + done, (__m512) * (const floats *)(from + done));
#else
        _mm256_stream_ps((float *)to + done, (__m256) * (const floats *)(from + done));
#endif
    copy_words(to + done, from + done, count - done);
#else
    copy_words(to, from, count);
#endif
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

#endif
