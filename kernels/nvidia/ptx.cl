/* NVIDIA instructions of compute capability 8.0, and the shape of a tensor core's operands.
 *
 * Every operand type has the same geometry in bytes: a *step* is 128 bytes of K, and one instruction takes
 * 32 of them. The 32 lanes of a warp must reach each instruction together.
 *
 * Compile time: A_PTX and B_PTX, the types that are multiplied; MMA_K, the terms of one instruction;
 *               MMA_IS_FLOAT; WIDENS_TO_HALF, where A_T and B_T are minifloats that mma() decodes;
 *               IS_3XTF32, where mma() makes three TF32 products of float32;
 *               B_HAS_TF32_PAIRS, where its tiles have LAYOUT_TF32_PAIRS. */

#define STEP_BYTES 128
#define STEP_K (STEP_BYTES / (int)sizeof(A_T))
#define STRIP_COLUMNS 64 /* of packed B */
#define BLOCK_BYTES (STRIP_COLUMNS * STEP_BYTES)
#define STRIP_STEP_BYTES ((1L + B_HAS_TF32_PAIRS) * BLOCK_BYTES) /* from one step of a strip to the next */

#define TEXT_NOW(x) #x
#define TEXT(x) TEXT_NOW(x)
#define MMA_OPERANDS "." TEXT(A_PTX) "." TEXT(B_PTX)
#if MMA_IS_FLOAT
#define MMA_ACC_T float
#define MMA_ACC ".f32"
#define ACC_OPERAND(x) "+f"(x)
#else
#define MMA_ACC_T uint
#define MMA_ACC ".s32"
#define ACC_OPERAND(x) "+r"(x)
#endif
#define FOUR_ACCS(s, i) ACC_OPERAND(s[i]), ACC_OPERAND(s[i + 1]), ACC_OPERAND(s[i + 2]), ACC_OPERAND(s[i + 3])

#define LOCAL_ADDRESS(p) ((uint)(size_t)(p))

/* Where chunk `chunk` of line `tile_row` lies in a swizzled tile. */
INLINE uint swizzled(uint tile_row, uint chunk)
{
    return tile_row * STEP_BYTES + (chunk ^ tile_row % 8) * 16;
}

#ifdef MMA_K /* which float64 lacks */
INLINE void mma_instruction(MMA_ACC_T acc[4], uint4 a, uint2 b)
{
    __asm__ volatile(
        "mma.sync.aligned.m16n8k" TEXT(MMA_K) ".row.col" MMA_ACC MMA_OPERANDS MMA_ACC
                                              " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : FOUR_ACCS(acc, 0)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

/* Floats as tensor cores take them in two parts: the nearest finite TF32 value, and the remainder. They
 * ignore the low bits of both. */
typedef struct {
    uint4 high, low;
} tf32_parts;

/* `is_nudged` where x comes from the first block of a pair, and has TF32_HALF_UNIT added already. */
INLINE tf32_parts split_tf32(uint4 x, bool is_nudged)
{
    const float largest = 0x1.FFCp127f;
    const uint4 high = is_nudged ? x : as_uint4(fmin(fmax(as_float4(x), -largest), largest)) + TF32_HALF_UNIT;
    const float4 whole = as_float4(is_nudged ? x - TF32_HALF_UNIT : x);
    const tf32_parts parts = {high, as_uint4(whole - as_float4(high & -2 * TF32_HALF_UNIT))};
    return parts;
}

/* sums (16 x 8) += a (16 x 32 bytes) * b (32 bytes x 8). */
INLINE void mma(MMA_ACC_T acc[4], uint4 a, uint2 b)
{
#if WIDENS_TO_HALF
    /* Even bytes, then odd ones: an order of the terms that is the same for both operands. */
    UNROLLED
    for (int side = 0; side < 2; side++) {
        const uint upper = side ? a.z : a.x, lower = side ? a.w : a.y, column = side ? b.y : b.x;
        mma_instruction(
            acc,
            (uint4)(HALVES(A_T, upper), HALVES(A_T, lower), HALVES(A_T, upper >> 8), HALVES(A_T, lower >> 8)),
            (uint2)(HALVES(B_T, column), HALVES(B_T, column >> 8)));
    }
#elif IS_3XTF32
    /* Tensor cores truncate as they add, so the products join the sums by an addition that rounds. */
    const tf32_parts rows = split_tf32(a, false), column = split_tf32(b.xyxy, B_HAS_TF32_PAIRS);
    float products[4] = {0};
    mma_instruction(products, rows.low, column.high.lo);
    mma_instruction(products, rows.high, column.low.lo);
    mma_instruction(products, rows.high, column.high.lo);
    UNROLLED
    for (int i = 0; i < 4; i++) acc[i] += products[i];
#else
    mma_instruction(acc, a, b);
#endif
}
#endif

/* The bytes of (low, high) that the four digits of `selector` name. */
INLINE uint pick_bytes(uint low, uint high, uint selector)
{
    __asm__("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
    return low;
}

/* What another lane of the warp passes as `value`. */
INLINE uint from_lane(uint value, uint lane)
{
    __asm__ volatile("shfl.sync.idx.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(value) : "r"(lane));
    return value;
}

/* Four 8 x 16-byte matrices from local memory; lane i names row i % 8 of matrix i / 8. */
INLINE uint4 load_matrices(uint address)
{
    uint x, y, z, w;
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                     : "r"(address)
                     : "memory");
    return (uint4)(x, y, z, w);
}

/* For data that is read once, and should not push anything out of the first-level cache. */
INLINE uint4 load_streaming(global const char *src)
{
    uint x, y, z, w;
    __asm__ volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                     : "l"(src));
    return (uint4)(x, y, z, w);
}

/* Starts to fill 16 bytes of local memory with `bytes` from src, then zeros. */
INLINE void copy_async(uint dst, global const char *src, uint bytes)
{
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(dst), "l"(src), "r"(bytes)
                     : "memory");
}
/* Assembles to nothing, but only on a driver that has the newest PTX of any kernel for compute capability 8.
 * So an older one fails the self-check, and gets the portable kernels. */
INLINE void require_ptx_7_5(void)
{
    __asm__ volatile("{.reg .pred never; setp.ne.u32 never, 0, 0; .reg .b32 to; .reg .b64 from;"
                     " @never cp.async.ca.shared.global [to], [from], 16, never;}");
}
INLINE void commit_copies(void) { __asm__ volatile("cp.async.commit_group;" ::: "memory"); }
#define WAIT_FOR_COPIES(groups_left) __asm__ volatile("cp.async.wait_group %0;" ::"n"(groups_left) : "memory")
INLINE void wait_for_all_copies(void) { __asm__ volatile("cp.async.wait_all;" ::: "memory"); }
