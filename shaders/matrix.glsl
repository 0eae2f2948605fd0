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

/* A line's largest magnitude comes negated if the line also holds a value under 2^-28 of it. */
#define RISK_NONE 0u
#define RISK_SOME 1u
#define RISK_HOPELESS 2u
shared uint risk, losses, doubts;

uint risk_of(float largest)
{
    const uint bits = floatBitsToUint(largest);
    return (bits & 0x7f800000u) == 0x7f800000u ? RISK_HOPELESS : bits > 0x80000000u ? RISK_SOME : RISK_NONE;
}

/* From float16's smallest normal number up, a value splits into 22 good bits. */
uint count_losses(vec4 values, vec4 scales)
{
    const uvec4 lost = uvec4(notEqual(values, vec4(0.0f))) & uvec4(lessThan(abs(values * scales), vec4(1.0f / 16384.0f)));
    return lost.x + lost.y + lost.z + lost.w;
}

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
