#version 450
/* The templates' vocabulary, in GLSL. Buffers hold 32-bit words, and every index counts words. */
#extension GL_EXT_control_flow_attributes : require
#if $matrices
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#if $khr
#extension GL_KHR_cooperative_matrix : require
#else
#extension GL_NV_cooperative_matrix : require
#endif
#if $bfloat
#extension GL_EXT_bfloat16 : require
#endif
#endif
#if $addresses
#extension GL_EXT_buffer_reference : require
layout(buffer_reference, buffer_reference_align = 4) buffer far_words { uint words[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer far_quads { uvec4 quads[]; };
#endif

#define float4 vec4
#define uint4 uvec4
#define FLOAT4(x, y, z, w) vec4(x, y, z, w)
#define UINT4(x, y, z, w) uvec4(x, y, z, w)
#define FUNCTION
#define UNROLL [[unroll]]
#define ROLLED [[dont_unroll]]
#define PRECISE precise
#define TO_FLOAT(x) float(x)
#define TO_INT(x) int(x)
#define TO_UINT(x) uint(x)
#define FLOAT_BITS(x) floatBitsToUint(x)
#define BITS_FLOAT(x) uintBitsToFloat(x)
#define BITS_FLOAT4(x) uintBitsToFloat(x)
#define MULTIPLY_HIGH(a, b) multiply_high(a, b)

uint multiply_high(uint a, uint b)
{
    uint high, low;
    umulExtended(a, b, high, low);
    return high;
}

/* Each buffer is declared twice, as words and as aligned groups of four. An element that a kernel
 * both reads and writes goes through one of the two, so `restrict` holds. */
#define BUFFER(slot, name, access) \
    layout(binding = slot) restrict access buffer name##_block { uint words[]; } name; \
    layout(binding = slot) restrict access buffer name##_block4 { uvec4 quads[]; } name##_4;
#define FAR_BUFFER(name) far_words name;
#define CONSTANTS(addresses) layout(push_constant) uniform constants { uint FIRST_STEP; addresses };
#define READ readonly
#define WRITE
#define WORD(name, index) name.words[index]
#define QUAD(name, index) name##_4.quads[(index) >> 2]
#define FAR_QUAD(name, index) far_quads(name).quads[(index) >> 2]
/* Neighbouring bytes belong to other invocations. */
#define SET_BYTE(name, index, value) \
    atomicAnd(name.words[(index) >> 2], ~(255u << ((index) & 3u) * 8u)); \
    atomicOr(name.words[(index) >> 2], (value) << ((index) & 3u) * 8u)

#define KERNEL(threads, shared_quads, buffers) \
    layout(local_size_x = threads) in; \
    shared vec4 scratch[shared_quads]; \
    buffers \
    void main() {
#define SHARED(index) scratch[(index) >> 2][(index) & 3u]
#define SHARED4(index) scratch[(index) >> 2]
#define BARRIER() barrier()
#define THREAD gl_LocalInvocationID.x
#define GROUP (gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x)
