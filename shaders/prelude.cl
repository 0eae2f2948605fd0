/* The templates' vocabulary, in OpenCL C. Buffers hold 32-bit words, and every index counts words. */
#define FLOAT4(x, y, z, w) ((float4)(x, y, z, w))
#define UINT4(x, y, z, w) ((uint4)(x, y, z, w))
#define FUNCTION static inline
#if $unrolls
#define UNROLL _Pragma("unroll")
#else
#define UNROLL ROLLED
#endif
#define ROLLED _Pragma("unroll 1")
#define PRECISE
#define TO_FLOAT(x) ((float)(x))
#define TO_INT(x) ((int)(x))
#define TO_UINT(x) ((uint)(x))
#define FLOAT_BITS(x) as_uint(x)
#define BITS_FLOAT(x) as_float(x)
#define BITS_FLOAT4(x) as_float4(x)
#define MULTIPLY_HIGH(a, b) mul_hi(a, b)

/* An array is a buffer and its first word there. Sub-buffers would do the same, but NVIDIA's driver
 * crashes on those that overlap, as working arrays do. */
#define BUFFER(slot, name, access) __global access uint *restrict name, uint name##_start,
#define READ const
#define WRITE
#define WORD(name, index) (name + name##_start)[index]
#define QUAD(name, index) ((__global uint4 *)(name + name##_start))[(index) >> 2]
#define SET_BYTE(name, index, value) ((__global uchar *)(name + name##_start))[index] = (uchar)(value)

#define CONSTANTS(addresses) uint FIRST_STEP
#define KERNEL(threads, shared_quads, buffers) \
    __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void run(buffers) { \
        __local float4 scratch[shared_quads];
#define SHARED(index) ((__local float *)scratch)[index]
#define SHARED4(index) scratch[(index) >> 2]
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define THREAD ((uint)get_local_id(0))
#define GROUP ((uint)(get_group_id(1) * get_num_groups(0) + get_group_id(0)))
