/* What shaders/matrix.kernel needs beside the prelude: cooperative matrices, in either form. Shared
 * memory is counted in quads of four 16-bit values. */
#define uint2 uvec2
#define SUBGROUP gl_SubgroupID
#define LANE gl_SubgroupInvocationID
#if $khr
#define MATRIX(type, use) coopmat<type, gl_ScopeSubgroup, 16, 16, use>
#define LEFT_MATRIX MATRIX($operand, gl_MatrixUseA)
#define RIGHT_MATRIX MATRIX($operand, gl_MatrixUseB)
#define SUM_MATRIX MATRIX(float, gl_MatrixUseAccumulator)
#define LOAD_MATRIX(matrix, at, pitch, by_columns) coopMatLoad(matrix, halves, at, pitch, int(by_columns))
#define STORE_MATRIX(matrix, at, pitch) coopMatStore(matrix, halves, at, pitch, 0)
#define MULTIPLY_ADD coopMatMulAdd
#else
#define LEFT_MATRIX fcoopmatNV<16, gl_ScopeSubgroup, 16, 16>
#define RIGHT_MATRIX LEFT_MATRIX
#define SUM_MATRIX fcoopmatNV<32, gl_ScopeSubgroup, 16, 16>
#define LOAD_MATRIX(matrix, at, pitch, by_columns) coopMatLoadNV(matrix, halves, at, pitch, by_columns)
#define STORE_MATRIX(matrix, at, pitch) coopMatStoreNV(matrix, halves, at, pitch, false)
#define MULTIPLY_ADD coopMatMulAddNV
#endif

shared uvec2 halves[$quads];
#define HALVES(index) halves[index]
#define STORED_SUMS(index) uintBitsToFloat(uvec4(halves[index], halves[(index) + 1u]))
#define PACK_HALVES(four) uvec2(packHalf2x16((four).xy), packHalf2x16((four).zw))
/* NVIDIA's compiler would take unpacking as undoing the packing, and make every low part zero. It
 * cannot know that this is 0. */
#define UNKNOWN_ZERO (gl_NumWorkGroups.z - 1u)
#define UNPACK_HALVES(pairs) vec4(unpackHalf2x16((pairs).x ^ UNKNOWN_ZERO), unpackHalf2x16((pairs).y ^ UNKNOWN_ZERO))
#define PACK_BFLOATS(four) uvec2(packUint2x16(bfloat16BitsToUintEXT(bf16vec2((four).xy))), packUint2x16(bfloat16BitsToUintEXT(bf16vec2((four).zw))))

/* A line's largest magnitude comes negated if the line also holds a value under 2^-28 of it. All
 * other values split into 22 good bits. */
int half_shift(float largest)
{
    return 141 - max(int(floatBitsToUint(largest) >> 23 & 255u), 15);
}

/* Two steps, since the whole shift may lie outside float32 though the result does not. */
float unscale(float sum, float left_largest, float right_largest)
{
    const int shift = -half_shift(left_largest) - half_shift(right_largest);
    precise float part = sum * power_of_two(shift >> 1);
    precise float whole = part * power_of_two(shift - (shift >> 1));
    return whole;
}

/* A value too small for the split is off by at most 2^-36, so n terms are off by n * 2^-20. From a
 * sum of 16 sqrt(n) up, that is within the sqrt(n) roundings that float32 itself makes. */
bool is_doubtful(float sum, float left_largest, float right_largest, float trusted)
{
    const bool lossy = max(floatBitsToUint(left_largest), floatBitsToUint(right_largest)) >= 0x7f800000u;
    const bool empty = min(floatBitsToUint(left_largest), floatBitsToUint(right_largest)) == 0u;
    return is_nan(sum) || (lossy && !empty && abs(sum) < trusted);
}
