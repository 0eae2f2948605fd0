/* The small transforms that a Fourier transform's passes are made of, in the common subset of C,
 * GLSL and OpenCL C. They are macros, so that vectors can use them too. The radix must be a
 * constant. */

/* The real (1) or imaginary (2) part of exp(-2 pi i * step / steps). */
FUNCTION float root_of_unity(uint step, uint steps, uint part)
{
    uint quadrant = (4u * step + steps / 2u) / steps;
    float angle = TO_FLOAT(TO_INT(4u * step - quadrant * steps)) * (1.57079633f / TO_FLOAT(steps));
    return quadrant_sine(angle, quadrant + part);
}

#define ROTATE(type, real, imaginary, cosine, sine)                                                \
    {                                                                                              \
        const type turned = (real) * (cosine) - (imaginary) * (sine);                              \
        (imaginary) = (real) * (sine) + (imaginary) * (cosine);                                    \
        (real) = turned;                                                                           \
    }

#define SUM_AND_DIFFERENCE(type, a, b)                                                             \
    {                                                                                              \
        const type difference = (a) - (b);                                                         \
        (a) += (b);                                                                                \
        (b) = difference;                                                                          \
    }

/* Point k meets point radix - k, whose roots are its own conjugates. The result goes to `out`. */
#define BUTTERFLY(type, radix, real, imaginary, out_real, out_imaginary)                           \
    UNROLL for (uint k = 1u; 2u * k < (radix);                                                     \
                k++){SUM_AND_DIFFERENCE(type, (real)[k], (real)[(radix)-k]) SUM_AND_DIFFERENCE(    \
        type, (imaginary)[k], (imaginary)[(radix)-k])} UNROLL for (uint j = 0u; 2u * j <= (radix); \
                                                                   j++)                            \
    {                                                                                              \
        type even_real = (real)[0];                                                                \
        type even_imaginary = (imaginary)[0];                                                      \
        UNROLL for (uint k = 1u; 2u * k <= (radix); k++)                                           \
        {                                                                                          \
            const float cosine = root_of_unity(j * k % (radix), radix, 1u);                        \
            if (cosine != 0.0f) {                                                                  \
                even_real += (real)[k] * cosine;                                                   \
                even_imaginary += (imaginary)[k] * cosine;                                         \
            }                                                                                      \
        }                                                                                          \
        (out_real)[j] = (out_real)[((radix)-j) % (radix)] = even_real;                             \
        (out_imaginary)[j] = (out_imaginary)[((radix)-j) % (radix)] = even_imaginary;              \
        UNROLL for (uint k = 1u; 2u * k < (radix); k++)                                            \
        {                                                                                          \
            const float sine = root_of_unity(j * k % (radix), radix, 2u);                          \
            if (sine != 0.0f) {                                                                    \
                (out_real)[j] -= (imaginary)[(radix)-k] * sine;                                    \
                (out_imaginary)[j] += (real)[(radix)-k] * sine;                                    \
                (out_real)[((radix)-j) % (radix)] += (imaginary)[(radix)-k] * sine;                \
                (out_imaginary)[((radix)-j) % (radix)] -= (real)[(radix)-k] * sine;                \
            }                                                                                      \
        }                                                                                          \
    }
