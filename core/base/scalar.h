/* The scalar functions of the GPU kernels, for C. */
#ifndef BASE_SCALAR_H
#define BASE_SCALAR_H

#include "base/base.h"

typedef unsigned int uint;

#define FUNCTION static inline __attribute__((always_inline))

#define PRECISE
#define TO_FLOAT(x) ((float)(x))
#define TO_INT(x) ((int)(x))
#define TO_UINT(x) ((uint)(x))
#define FLOAT_BITS(x) float_bits(x)
#define BITS_FLOAT(x) bits_float(x)
#define MULTIPLY_HIGH(a, b) ((uint)(((uint64_t)(a) * (b)) >> 32))

#include "shaders/scalar.h"

#endif
