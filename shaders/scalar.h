/* Delicate scalar functions, in the common subset of C, GLSL and OpenCL C. The includer defines
 * uint, FUNCTION, PRECISE, the casts and MULTIPLY_HIGH. Everything is free of branches, so that C
 * compilers vectorise it, and NaN is found on the bits, since shader compilers may assume that it
 * never occurs. */

#define FLOAT_NAN BITS_FLOAT(0x7fc00000u)
#define FLOAT_INFINITY BITS_FLOAT(0x7f800000u)

FUNCTION bool is_nan(float x)
{
    return (FLOAT_BITS(x) & 0x7fffffffu) > 0x7f800000u;
}

FUNCTION float magnitude_of(float x)
{
    return BITS_FLOAT(FLOAT_BITS(x) & 0x7fffffffu);
}

/* `size` must not be negative. */
FUNCTION float with_sign_of(float size, float x)
{
    return BITS_FLOAT(FLOAT_BITS(size) | (FLOAT_BITS(x) & 0x80000000u));
}

FUNCTION float maximum(float a, float b)
{
    float larger = a > b ? a : b;
    larger = is_nan(b) ? b : larger;
    return is_nan(a) ? a : larger;
}

FUNCTION float minimum(float a, float b)
{
    float smaller = a < b ? a : b;
    smaller = is_nan(b) ? b : smaller;
    return is_nan(a) ? a : smaller;
}

/* An integer that orders as x does, with the two zeros equal and NaN above all. */
FUNCTION int rank_of(float x)
{
    int magnitude = TO_INT(FLOAT_BITS(x) & 0x7fffffffu);
    int rank = TO_INT(FLOAT_BITS(x)) < 0 ? -magnitude : magnitude;
    return is_nan(x) ? 0x7fffffff : rank;
}

/* Whether a candidate displaces the best so far in an argmax. */
FUNCTION bool displaces(float candidate, int position, float best, int best_position)
{
    int bonus = position < best_position ? 1 : 0;
    return rank_of(candidate) > rank_of(best) - bonus;
}

/* The same for a candidate that comes after the best. */
FUNCTION bool beats(float candidate, float best)
{
    return (candidate > best || is_nan(candidate)) && !is_nan(best);
}

FUNCTION float clamp_float(float x, float lowest, float highest)
{
    float raised = x > lowest ? x : lowest;
    return raised < highest ? raised : highest;
}

FUNCTION int float_to_int(float x)
{
    int inside = TO_INT(clamp_float(x, -2147483648.0f, 2147483520.0f));
    inside = x >= 2147483648.0f ? 0x7fffffff : inside;
    return is_nan(x) ? 0 : inside;
}

FUNCTION uint float_to_uint(float x)
{
    uint inside = TO_UINT(clamp_float(x, 0.0f, 4294967040.0f));
    inside = x >= 4294967296.0f ? 0xffffffffu : inside;
    return is_nan(x) ? 0u : inside;
}

FUNCTION uint float_to_byte(float x)
{
    return is_nan(x) ? 0u : TO_UINT(clamp_float(x, 0.0f, 255.0f));
}

/* For exponents from -126 to 127. */
FUNCTION float power_of_two(int exponent)
{
    return BITS_FLOAT(TO_UINT(exponent + 127) << 23);
}

/* The multiple of ln 2 nearest to x, for x above -170. */
FUNCTION int octave_of(float x)
{
    return TO_INT(x * 1.44269504f + 256.5f) - 256;
}

/* exp(x - octave * ln 2) - 1, by Taylor's series. ln 2 comes in two parts, the first so short that
 * its product is exact. */
FUNCTION float exp_remainder(float x, int octave)
{
    PRECISE float head = x - TO_FLOAT(octave) * 0.693359375f;
    PRECISE float rest = head + TO_FLOAT(octave) * 2.12194440e-4f;
    float series = 1.0f / 5040.0f;
    series = series * rest + 1.0f / 720.0f;
    series = series * rest + 1.0f / 120.0f;
    series = series * rest + 1.0f / 24.0f;
    series = series * rest + 1.0f / 6.0f;
    series = series * rest + 0.5f;
    return series * rest * rest + rest;
}

FUNCTION float exponential(float x)
{
    float inside = clamp_float(x, -104.0f, 89.0f);
    int octave = octave_of(inside);
    int part = octave >> 1;
    PRECISE float scaled = (exp_remainder(inside, octave) + 1.0f) * power_of_two(part);
    PRECISE float result = scaled * power_of_two(octave - part);
    return is_nan(x) ? x : result;
}

FUNCTION float exponential_minus_one(float x)
{
    float inside = clamp_float(x, -20.0f, 20.0f);
    int octave = octave_of(inside);
    float scale = power_of_two(octave);
    PRECISE float base = scale - 1.0f;
    float large = exponential(x);
    float result = x > 20.0f ? large : exp_remainder(inside, octave) * scale + base;
    return is_nan(x) ? x : result;
}

FUNCTION float hyperbolic_tangent(float x)
{
    float grown = exponential_minus_one(2.0f * clamp_float(magnitude_of(x), 0.0f, 9.5f));
    return is_nan(x) ? x : with_sign_of(grown > 1e8f ? 1.0f : grown / (grown + 2.0f), x);
}

/* x = 2^octave * m with m within a factor of sqrt 2 of 1, and log m = 2 atanh((m - 1) / (m + 1)).
 */
FUNCTION float logarithm(float x)
{
    uint bits = FLOAT_BITS(x);
    int octave = TO_INT(bits - 0x3f3504f3u) >> 23;
    float mantissa = BITS_FLOAT(bits - (TO_UINT(octave) << 23));
    float ratio = (mantissa - 1.0f) / (mantissa + 1.0f);
    float square = ratio * ratio;
    float series = 2.0f / 9.0f;
    series = series * square + 2.0f / 7.0f;
    series = series * square + 2.0f / 5.0f;
    series = series * square + 2.0f / 3.0f;
    float result = TO_FLOAT(octave) * 0.693147181f + (series * square * ratio + 2.0f * ratio);
    result = bits == 0x7f800000u ? x : result;
    result = bits > 0x7f800000u ? FLOAT_NAN : result;
    return (bits & 0x7f800000u) == 0u ? -FLOAT_INFINITY : result;
}

/* 1 + x rounds; the quotient puts back what that lost. */
FUNCTION float logarithm_of_one_plus(float x)
{
    PRECISE float sum = clamp_float(x, -2.0f, 1e30f) + 1.0f;
    PRECISE float kept = sum - 1.0f;
    PRECISE float lost = clamp_float(x, -2.0f, 1e30f) - kept;
    float result = logarithm(x > 1e30f ? x : sum) + lost / (sum > 0.0f ? sum : 1.0f);
    return is_nan(x) || magnitude_of(x) < 2e-8f ? x : result;
}

/* Chebyshev interpolants: of erf(x) / x in x squared up to 1, and of log erfc(x) from 1 to 4. */
FUNCTION float error_function(float x)
{
    float size = clamp_float(magnitude_of(x), 0.0f, 4.0f);
    float square = size * size;
    float near_zero = 7.87587508e-5f;
    near_zero = near_zero * square - 8.01686429e-4f;
    near_zero = near_zero * square + 5.18908742e-3f;
    near_zero = near_zero * square - 2.6854212e-2f;
    near_zero = near_zero * square + 0.112835947f;
    near_zero = near_zero * square - 0.376126267f;
    near_zero = near_zero * square + 0.12837917f;
    float past = size - 1.0f;
    float tail = 1.63715145e-6f;
    tail = tail * past - 3.29608318e-5f;
    tail = tail * past + 3.20239568e-4f;
    tail = tail * past - 2.05430096e-3f;
    tail = tail * past + 1.0077808e-2f;
    tail = tail * past - 4.15757404e-2f;
    tail = tail * past - 0.843104742f;
    tail = tail * past - 2.6389677f;
    tail = tail * past - 1.84960551f;
    float far_out = 1.0f - exponential(tail);
    return is_nan(x) ? x : with_sign_of(size < 1.0f ? near_zero * size + size : far_out, x);
}

/* A Chebyshev interpolant of atan(x) / x in x squared; past 1, the angle is taken from the other
 * axis. */
FUNCTION float arc_tangent(float x)
{
    float size = clamp_float(magnitude_of(x), 0.0f, 1e30f);
    float slope = size > 1.0f ? 1.0f / size : size;
    float square = slope * slope;
    float series = -1.70117009e-3f;
    series = series * square + 1.04876494e-2f;
    series = series * square - 3.03518651e-2f;
    series = series * square + 5.70895563e-2f;
    series = series * square - 8.349725e-2f;
    series = series * square + 0.109323415f;
    series = series * square - 0.142600161f;
    series = series * square + 0.199980753f;
    series = series * square - 0.333332763f;
    float angle = series * square * slope + slope;
    return is_nan(x) ? x : with_sign_of(size > 1.0f ? 1.57079633f - angle : angle, x);
}

/* sin(angle + quadrant * pi / 2), for an angle within pi / 4 of 0, by Taylor's series. */
FUNCTION float quadrant_sine(float angle, uint quadrant)
{
    float square = angle * angle;
    float odd = 1.0f / 362880.0f;
    odd = odd * square - 1.0f / 5040.0f;
    odd = odd * square + 1.0f / 120.0f;
    odd = odd * square - 1.0f / 6.0f;
    odd = odd * square * angle + angle;
    float even = -1.0f / 3628800.0f;
    even = even * square + 1.0f / 40320.0f;
    even = even * square - 1.0f / 720.0f;
    even = even * square + 1.0f / 24.0f;
    even = even * square - 0.5f;
    even = even * square + 1.0f;
    return BITS_FLOAT(FLOAT_BITS((quadrant & 1u) == 0u ? odd : even) ^ (quadrant & 2u) << 30);
}

/* 32 bits of 2 / pi, from `place` bits after the start of a leading word of zeros. */
FUNCTION uint bits_of_two_over_pi(uint place)
{
    uint upper = 0u;
    uint lower = 0xa2f9836eu;
#define NEXT_WORD(start, word)                                                                     \
    upper = place >= (start) ? lower : upper;                                                      \
    lower = place >= (start) ? (word) : lower
    NEXT_WORD(32u, 0x4e441529u);
    NEXT_WORD(64u, 0xfc2757d1u);
    NEXT_WORD(96u, 0xf534ddc0u);
    NEXT_WORD(128u, 0xdb629599u);
    NEXT_WORD(160u, 0x3c439041u);
    NEXT_WORD(192u, 0xfe5163abu);
    return upper << (place & 31u) | lower >> 1 >> (31u - (place & 31u));
}

/* sin(|x| + quarters * pi / 2). Payne and Hanek's reduction gives |x| in 64 bits of a turn, exactly
 * enough for every float. */
FUNCTION float turned_sine(float x, uint quarters)
{
    uint bits = FLOAT_BITS(x) & 0x7fffffffu;
    uint mantissa = (bits & 0x7fffffu) | 0x800000u;
    uint place = (bits >> 23) - 120u;
    uint middle = bits_of_two_over_pi(place + 32u);
    uint product = mantissa * middle;
    uint low = product + MULTIPLY_HIGH(mantissa, bits_of_two_over_pi(place + 64u));
    uint high = mantissa * bits_of_two_over_pi(place) + MULTIPLY_HIGH(mantissa, middle) +
                (low < product ? 1u : 0u);
    float rest = TO_FLOAT(TO_INT(high << 2 | low >> 30)) +
                 TO_FLOAT(TO_INT(low & 0x3fffffffu)) * 9.31322575e-10f;
    bool small = bits < 0x3f490000u;
    float angle = small ? BITS_FLOAT(bits) : rest * 3.65729520e-10f;
    float result = quadrant_sine(angle, quarters + (small ? 0u : (high + 0x20000000u) >> 30));
    return bits >= 0x7f800000u ? FLOAT_NAN : result;
}

FUNCTION float sine(float x)
{
    return turned_sine(x, FLOAT_BITS(x) >> 31 << 1);
}

FUNCTION float round_down(float x)
{
    float whole = TO_FLOAT(TO_INT(clamp_float(x, -8388608.0f, 8388608.0f)));
    return (FLOAT_BITS(x) & 0x7fffffffu) >= 0x4b000000u ? x : whole > x ? whole - 1.0f : whole;
}

FUNCTION float round_to_even(float x)
{
    uint size = FLOAT_BITS(x) & 0x7fffffffu;
    int whole = TO_INT(clamp_float(BITS_FLOAT(size), 0.0f, 8388608.0f));
    float rest = BITS_FLOAT(size) - TO_FLOAT(whole);
    whole += rest > 0.5f ? 1 : rest == 0.5f ? whole & 1 : 0;
    return size >= 0x4b000000u ? x
                               : BITS_FLOAT(FLOAT_BITS(TO_FLOAT(whole)) | (FLOAT_BITS(x) ^ size));
}

/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), as macros, so that vectors can use them too.
 * The words trade places in each round; the output is c, d, a, b. */
#define PHILOX_ROUND(turn, a, b, c, d, key0, key1)                                                 \
    (b) ^= MULTIPLY_HIGH(0xcd9e8d57u, c) ^ ((key0) + (turn)*0x9e3779b9u);                          \
    (d) ^= MULTIPLY_HIGH(0xd2511f53u, a) ^ ((key1) + (turn)*0xbb67ae85u);                          \
    (c) *= 0xcd9e8d57u;                                                                            \
    (a) *= 0xd2511f53u
#define PHILOX_TWO_ROUNDS(turn, a, b, c, d, key0, key1)                                            \
    PHILOX_ROUND(turn, a, b, c, d, key0, key1);                                                    \
    PHILOX_ROUND((turn) + 1u, b, c, d, a, key0, key1)
#define PHILOX_ROUNDS(a, b, c, d, key0, key1)                                                      \
    PHILOX_TWO_ROUNDS(0u, a, b, c, d, key0, key1);                                                 \
    PHILOX_TWO_ROUNDS(2u, c, d, a, b, key0, key1);                                                 \
    PHILOX_TWO_ROUNDS(4u, a, b, c, d, key0, key1);                                                 \
    PHILOX_TWO_ROUNDS(6u, c, d, a, b, key0, key1);                                                 \
    PHILOX_TWO_ROUNDS(8u, a, b, c, d, key0, key1)

FUNCTION uint philox(uint a, uint b, uint c, uint d, uint key0, uint key1, uint wanted)
{
    PHILOX_ROUNDS(a, b, c, d, key0, key1);
    uint even = wanted == 0u ? c : a;
    uint odd = wanted == 1u ? d : b;
    return (wanted & 1u) == 0u ? even : odd;
}
