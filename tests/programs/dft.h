/* The discrete Fourier transform by its definition, in double precision. */
#ifndef TESTS_PROGRAMS_DFT_H
#define TESTS_PROGRAMS_DFT_H

#include <complex.h>
#include <math.h>
#include <stdint.h>

/* One bin of a line whose points lie `stride` apart. `sign` is -1, or 1 for the inverse. */
static inline double complex dft_bin(const double complex *line, int64_t length, int64_t stride,
                                     int64_t bin, int sign)
{
    const double angle = sign * 2 * M_PI * (double)bin / (double)length;
    const double complex turn = cos(angle) + sin(angle) * (double complex)I;
    double complex sum = 0;
    for (int64_t i = length; i--;)
        sum = sum * turn + line[i * stride];
    return sum;
}

#endif
