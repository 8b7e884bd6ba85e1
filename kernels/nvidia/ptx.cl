/* NVIDIA instructions of compute capability 8.0, and the shape of a tensor core's operands.
 *
 * Every operand type has the same geometry in bytes: a *step* is 128 bytes of K, and one instruction takes 32
 * of them. The 32 lanes of a warp must reach each instruction together.
 *
 * Compile time: A_T; B_HAS_TF32_PAIRS, where its tiles have LAYOUT_TF32_PAIRS. */
#pragma once

#define STEP_BYTES 128
#define STEP_K (STEP_BYTES / (int)sizeof(A_T))
#define STRIP_COLUMNS 64 /* of packed B */
#define BLOCK_BYTES (STRIP_COLUMNS * STEP_BYTES)
#define STRIP_STEP_BYTES ((1L + B_HAS_TF32_PAIRS) * BLOCK_BYTES) /* from one step of a strip to the next */

#define TEXT_NOW(x) #x
#define TEXT(x) TEXT_NOW(x)

#define LOCAL_ADDRESS(p) ((uint)(size_t)(p))

/* Where a 16-byte chunk lies in a tile with the swizzle of layout.cl. */
INLINE uint swizzled(uint tile_row, uint chunk)
{
    return tile_row * STEP_BYTES + (chunk ^ tile_row % 8) * 16;
}

/* The bytes of (low, high) that the four digits of `selector` name. */
INLINE uint pick_bytes(uint low, uint high, uint selector)
{
    __asm__("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
    return low;
}

/* The compiler would make two instructions of this. */
INLINE uint pick_bits(uint mask, uint where_set, uint elsewhere)
{
    __asm__("lop3.b32 %0, %0, %1, %2, 0xCA;" : "+r"(mask) : "r"(where_set), "r"(elsewhere));
    return mask;
}

/* By `bits` modulo 32. */
INLINE uint rotate_right(uint x, uint bits)
{
    __asm__("shf.r.wrap.b32 %0, %0, %0, %1;" : "+r"(x) : "r"(bits));
    return x;
}

/* What another lane of the warp passes as `value`. */
INLINE uint from_lane(uint value, uint lane)
{
    __asm__ volatile("shfl.sync.idx.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(value) : "r"(lane));
    return value;
}

/* The same among the four adjacent lanes of a quad. */
INLINE uint from_quad(uint value, uint lane)
{
    __asm__ volatile("shfl.sync.idx.b32 %0, %0, %1, 0x1C1F, 0xffffffff;" : "+r"(value) : "r"(lane));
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
    __asm__ volatile(LOAD_READ_ONLY ".L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                     : "l"(src));
    return (uint4)(x, y, z, w);
}

/* What another work-group has written, or zeros unless it `exists`. */
INLINE uint4 load_coherent(global const void *src, bool exists)
{
    uint x = 0, y = 0, z = 0, w = 0;
    __asm__ volatile(
        "{.reg .pred exists; setp.ne.u32 exists, %5, 0; @exists ld.global.cg.v4.u32 {%0,%1,%2,%3}, [%4];}"
        : "+r"(x), "+r"(y), "+r"(z), "+r"(w)
        : "l"(src), "r"((uint)exists)
        : "memory");
    return (uint4)(x, y, z, w);
}

/* A work-group polls so often for another, before it takes it that the two do not run side by side. */
#define MOST_POLLS 1024

INLINE ulong load_acquiring(global const ulong *flag)
{
    ulong value;
    __asm__ volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(flag) : "memory");
    return value;
}

/* Starts to fill 16 bytes of local memory with `bytes` from src, then zeros. */
INLINE void copy_async(uint dst, global const char *src, uint bytes)
{
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(dst), "l"(src), "r"(bytes)
                     : "memory");
}
/* The same for all 16 bytes or for zeros, with a condition that takes no branch. With a cache hint as well,
 * CUDA 13.0 assembles this to an illegal instruction. */
INLINE void copy_async_if(bool is_wanted, uint dst, global const char *src, bool takes_zeros)
{
    __asm__ volatile("{.reg .pred wanted, zeros; setp.ne.u32 wanted, %2, 0; setp.ne.u32 zeros, %3, 0;"
                     " @wanted cp.async.cg.shared.global [%0], [%1], 16, zeros;}" ::"r"(dst),
                     "l"(src), "r"((uint)is_wanted), "r"((uint)takes_zeros)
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
