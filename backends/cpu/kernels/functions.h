/* The functions that networks spend their time in, on whole vectors. Those of shaders/scalar.h
 * must do without branches, NaN-passing clamps and scaling instructions, and take twice as long.
 * Each lane's result depends on that lane alone. */
#ifndef CPU_KERNELS_FUNCTIONS_H
#define CPU_KERNELS_FUNCTIONS_H

#include "base/scalar.h"
#include "cpu/kernels/vector.h"

/* Both leave a NaN in x as it is. */
INLINE floats at_most(floats x, float limit)
{
#if defined(__AVX512F__)
    return _mm512_min_ps(repeated(limit), x);
#elif defined(__AVX2__)
    return _mm256_min_ps(repeated(limit), x);
#else
    return choose(limit < x, repeated(limit), x);
#endif
}

INLINE floats at_least(floats x, float limit)
{
#if defined(__AVX512F__)
    return _mm512_max_ps(repeated(limit), x);
#elif defined(__AVX2__)
    return _mm256_max_ps(repeated(limit), x);
#else
    return choose(limit > x, repeated(limit), x);
#endif
}

INLINE floats signed_as(floats size, floats x)
{
    return (floats)((ints)size | ((ints)x & INT32_MIN));
}

/* Adding this rounds a small number to a whole one, which then lies in the sum's low bits. */
#define ROUNDER 0x1.8p23f

/* x * 2^(rounded - ROUNDER), for exponents from -160 to 160. */
INLINE floats times_power_of_two(floats x, floats rounded)
{
#if defined(__AVX512F__)
    return _mm512_scalef_ps(x, rounded - ROUNDER);
#else
    const words half = (words)rounded >> 1;
    return x * (floats)((half + 127) << 23) * (floats)(((words)rounded - half + 127) << 23);
#endif
}

/* exp(x) is 2^n (1 + the result), where `rounded` is n + ROUNDER. The polynomial is a minimax fit,
 * good to a quarter of a rounding. */
INLINE floats exp_parts(floats x, floats *rounded)
{
    *rounded = x * 1.44269504f + ROUNDER;
    const floats octave = *rounded - ROUNDER;
    const floats rest = (x - octave * 0.693359375f) + octave * 2.12194440e-4f;
    floats series = rest * 1.38825097e-3f + 8.36658012e-3f;
    series = series * rest + 4.16672006e-2f;
    series = series * rest + 0.166665435f;
    series = series * rest + 0.49999997f;
    return series * (rest * rest) + rest;
}

/* For x from -104 to 89. */
INLINE floats exps_inside(floats x)
{
    floats rounded;
    const floats grown = exp_parts(x, &rounded) + 1;
    return times_power_of_two(grown, rounded);
}

INLINE floats exps(floats x)
{
    return exps_inside(at_most(at_least(x, -104), 89));
}

INLINE floats tanhs(floats x)
{
    floats rounded;
    const floats part = exp_parts(2 * at_most(magnitudes(x), 9.5f), &rounded);
    const floats scale = times_power_of_two(repeated(1), rounded);
    const floats grown = part * scale + (scale - 1);
    return signed_as(grown / (grown + 2), x);
}

/* Up to 1, a minimax fit of erf(x) / x in x squared; from there to 4, one of log erfc(x). */
INLINE floats erfs(floats x)
{
    const floats size = at_most(magnitudes(x), 4);
    const floats square = size * size;
    const floats past = size - 1;
    floats near_zero = square * -0.000563145149f + 0.00491755968f;
    near_zero = near_zero * square - 0.0267113186f;
    near_zero = near_zero * square + 0.112801805f;
    near_zero = near_zero * square - 0.37612325f;
    near_zero = near_zero * square + 0.128379121f;
    floats tail = past * -0.00104740227f + 0.00877899025f;
    tail = tail * past - 0.0408366174f;
    tail = tail * past - 0.843280196f;
    tail = tail * past - 2.63895392f;
    tail = tail * past - 1.84960568f;
    return signed_as(choose(size < 1, near_zero * size + size, 1 - exps_inside(tail)), x);
}

/* sin(|x| + quarters * pi / 2). With fused multiply-adds, three parts of pi / 2 reduce any x up to
 * 2^16 exactly enough. */
INLINE floats turned_sines(floats x, words quarters)
{
    floats result = {0};
#if defined(__FMA__) || defined(__aarch64__)
    const floats rounded = magnitudes(x) * 0.636619772f + ROUNDER;
    const floats turns = rounded - ROUNDER;
    const floats angle =
        magnitudes(x) - turns * 0x1.921fb6p0f + turns * 0x1.777a5cp-25f + turns * 0x1.ee59dap-50f;
    const words quadrants = (words)rounded + quarters;
    EACH_LANE (i, LANES)
        result[i] = quadrant_sine(angle[i], quadrants[i]);
    const ints large = ~(magnitudes(x) < 0x1p16f);
#else
    const ints large = ~(ints){0};
#endif
    if (!lane_bits(large))
        return result;
    floats exact;
    EACH_LANE (i, LANES)
        exact[i] = turned_sine(x[i], quarters[i]);
    return choose(large, exact, result);
}

INLINE floats sines(floats x)
{
    return turned_sines(x, (words)x >> 31 << 1);
}

#endif
