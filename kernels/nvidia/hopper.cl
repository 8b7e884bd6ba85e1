/* NVIDIA instructions of compute capability 9.0: mbarriers, TMA and wgmma.
 *
 * Some exist only for the target sm_90a, which the OpenCL compiler cannot be asked for. SM90A() emits them as
 * comments, and runtime/compiler.c reveals them in the PTX before it is assembled.
 *
 * Compile time: WGMMA_N (one that has a list of registers below), and those of mma_sync.cl; A_IS_TRANSPOSED
 *               and B_IS_TRANSPOSED, where an operand of two-byte floats is M- or N-major; POLLS_BARRIERS,
 *               for compute capability 8, which has mbarriers but cannot sleep at one. What that runs must
 *               keep to the PTX of require_ptx_7_5(), which has no `.shared::cta`. */
#pragma once

#include "nvidia/mma_sync.cl"

#define SM90A(text) "//sm90a " text

INLINE void barrier_init(uint barrier, uint arrivals)
{
    __asm__ volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

INLINE void barrier_arrive(uint barrier)
{
    __asm__ volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/* Arrives once all of this work-item's copy_async() so far are done. */
INLINE void barrier_arrive_after_copies(uint barrier)
{
    __asm__ volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

/* Arrives, and keeps the phase open until copies have delivered `bytes`. */
INLINE void barrier_expect(uint barrier, uint bytes)
{
    __asm__ volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                     : "memory");
}

#if POLLS_BARRIERS
#define BARRIER_TEST "mbarrier.test_wait"
#else
#define BARRIER_TEST "mbarrier.try_wait"
#endif

INLINE void barrier_wait(uint barrier, uint parity)
{
    uint is_over;
    do {
        __asm__ volatile("{.reg .pred over; " BARRIER_TEST ".parity.shared.b64 over, [%1], %2;"
                         " selp.u32 %0, 1, 0, over;}"
                         : "=r"(is_over)
                         : "r"(barrier), "r"(parity)
                         : "memory");
    } while (!is_over);
}

/* Whether the first phase is over. It does not wait. */
INLINE bool barrier_is_open(uint barrier)
{
    uint is_over;
    __asm__ volatile(
        "{.reg .pred over; mbarrier.test_wait.parity.shared.b64 over, [%1], 0; selp.u32 %0, 1, 0, over;}"
        : "=r"(is_over)
        : "r"(barrier)
        : "memory");
    return is_over;
}

/* Makes this work-item's ordinary stores to local memory visible to TMA and to wgmma. */
INLINE void publish_local_stores(void) { __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/* Before a stage that ordinary loads read goes back to TMA. Arriving at a barrier does not wait for them, and
 * beside wgmma they can take longer than the next copy does. */
INLINE void finish_local_loads(void) { publish_local_stores(); }

INLINE void sync_warp(void) { __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory"); }

/* True for one lane of a whole warp, always the same. The assembler knows that, and otherwise puts a loop
 * over the lanes around each copy. */
INLINE bool is_elected(void)
{
    uint is_chosen;
    __asm__ volatile("{.reg .pred chosen; elect.sync _|chosen, 0xffffffff; selp.u32 %0, 1, 0, chosen;}"
                     : "=r"(is_chosen));
    return is_chosen;
}

/* A barrier for only `items` of the work-group. */
#define SYNC_ITEMS(items) __asm__ volatile("bar.sync 1, %0;" ::"n"(items) : "memory")

/* The same by one of 16 numbers: barrier() takes 0, and the above 1. Those of the items that only arrive do
 * not wait. */
INLINE void sync_at(uint number, uint items)
{
    __asm__ volatile("bar.sync %0, %1;" ::"r"(number), "r"(items) : "memory");
}
INLINE void arrive_at(uint number, uint items)
{
    __asm__ volatile("bar.arrive %0, %1;" ::"r"(number), "r"(items) : "memory");
}

INLINE void tma_load_bulk(uint dst, global const char *src, uint bytes, uint barrier)
{
    __asm__ volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(dst),
        "l"(src), "r"(bytes), "r"(barrier)
        : "memory");
}

/* The same for data that is read once, and should be the first to leave the second-level cache. */
INLINE void tma_load_bulk_streaming(uint dst, global const char *src, uint bytes, uint barrier)
{
    __asm__ volatile("{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
                     " cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                     " [%0], [%1], %2, [%3], policy;}" ::"r"(dst),
                     "l"(src), "r"(bytes), "r"(barrier)
                     : "memory");
}

/* Copies the box of `map` whose corner is (byte, row), swizzled, with zeros outside the matrix. */
INLINE void tma_load_2d(uint dst, global const char *map, int byte, int row, uint barrier)
{
    __asm__ volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3}], [%4];" ::"r"(dst),
                     "l"(map), "r"(byte), "r"(row), "r"(barrier)
                     : "memory");
}

/* A place in a batch of matrices. `matrix` is an offset from the first, in units of TMA_CHUNK_BYTES. */
typedef struct {
    int byte, row, matrix;
} box_corner;

INLINE void tma_load(uint dst, global const char *map, box_corner at, uint barrier)
{
    __asm__ volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(dst),
                     "l"(map), "r"(at.byte), "r"(at.row), "r"(at.matrix), "r"(barrier)
                     : "memory");
}

/* Drops what lies outside the matrix. */
INLINE void tma_store(global const char *map, box_corner at, uint src)
{
    __asm__ volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(map),
        "r"(at.byte), "r"(at.row), "r"(at.matrix), "r"(src)
        : "memory");
}
INLINE void tma_store_commit(void) { __asm__ volatile("cp.async.bulk.commit_group;" ::: "memory"); }
/* Until this work-item's committed stores have left local memory. */
INLINE void tma_store_wait(void) { __asm__ volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

/* How wgmma finds a tile: its address, 1024 bytes from 8 rows to the next 8, and the 128-byte swizzle. Adding
 * 2 moves on by 32 bytes of K. */
INLINE ulong tile_descriptor(uint address)
{
    return (address & 0x3FFFF) >> 4 | 1UL << 16 | (1024UL >> 4) << 32 | 1UL << 62;
}

/* The same for a transposed tile, which has a block for each 64 along M or N, and in it a row for each k.
 * Adding TRANSPOSED_QUARTER moves on by 32 bytes of K. */
INLINE ulong transposed_descriptor(uint address)
{
    return tile_descriptor(address) + ((BLOCK_BYTES / 16UL - 1) << 16);
}
#define TRANSPOSED_QUARTER (BLOCK_BYTES / 4 / 16)

/* A warpgroup gives registers up (dec), or waits for those that another gave up (inc). */
#define SETMAXNREG(direction, count)                                                                         \
    __asm__ volatile(SM90A("setmaxnreg." #direction ".sync.aligned.u32 " TEXT(count) ";"))

INLINE void wgmma_begin(void) { __asm__ volatile(SM90A("wgmma.fence.sync.aligned;")::: "memory"); }
INLINE void wgmma_commit(void) { __asm__ volatile(SM90A("wgmma.commit_group.sync.aligned;")::: "memory"); }
#define WGMMA_WAIT(groups_left)                                                                              \
    __asm__ volatile(SM90A("wgmma.wait_group.sync.aligned %0;")::"n"(groups_left) : "memory")

/* wgmma writes its accumulators after it is issued. This keeps the compiler from using them before a wait. */
#define SETTLE(acc, count)                                                                                   \
    UNROLLED                                                                                                 \
    for (int i = 0; i < count; i++) __asm__ volatile("" : ACC_OPERAND(acc[i])::"memory")

/* Has a fragment computed by here, and not between the wgmma instructions that follow. */
INLINE void hold(uint4 *fragment)
{
    uint x = fragment->x, y = fragment->y, z = fragment->z, w = fragment->w;
    __asm__ volatile("" : "+r"(x), "+r"(y), "+r"(z), "+r"(w));
    *fragment = (uint4)(x, y, z, w);
}

/* clang-format off */
#define ACCS_8(s, i) FOUR_ACCS(s, i), FOUR_ACCS(s, i + 4)
#define ACCS_32(s, i) ACCS_8(s, i), ACCS_8(s, i + 8), ACCS_8(s, i + 16), ACCS_8(s, i + 24)
#define TEN(tens) ",%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5,%" #tens "6,%" #tens "7,%" \
                  #tens "8,%" #tens "9"
#define FIRST_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define FIRST_30 FIRST_8 ",%8,%9" TEN(1) TEN(2)
#define FIRST_60 FIRST_30 TEN(3) TEN(4) TEN(5)
#if WGMMA_N == 16
#define WGMMA_ACCS(s) ACCS_8(s, 0)
#define WGMMA_REGISTERS FIRST_8
#elif WGMMA_N == 32
#define WGMMA_ACCS(s) ACCS_8(s, 0), ACCS_8(s, 8)
#define WGMMA_REGISTERS FIRST_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#elif WGMMA_N == 48
#define WGMMA_ACCS(s) ACCS_8(s, 0), ACCS_8(s, 8), ACCS_8(s, 16)
#define WGMMA_REGISTERS FIRST_8 ",%8,%9" TEN(1) ",%20,%21,%22,%23"
#elif WGMMA_N == 64
#define WGMMA_ACCS(s) ACCS_32(s, 0)
#define WGMMA_REGISTERS FIRST_30 ",%30,%31"
#elif WGMMA_N == 80
#define WGMMA_ACCS(s) ACCS_32(s, 0), ACCS_8(s, 32)
#define WGMMA_REGISTERS FIRST_30 TEN(3)
#elif WGMMA_N == 96
#define WGMMA_ACCS(s) ACCS_32(s, 0), ACCS_8(s, 32), ACCS_8(s, 40)
#define WGMMA_REGISTERS FIRST_30 TEN(3) ",%40,%41,%42,%43,%44,%45,%46,%47"
#elif WGMMA_N == 112
#define WGMMA_ACCS(s) ACCS_32(s, 0), ACCS_8(s, 32), ACCS_8(s, 40), ACCS_8(s, 48)
#define WGMMA_REGISTERS FIRST_30 TEN(3) TEN(4) ",%50,%51,%52,%53,%54,%55"
#elif WGMMA_N == 128
#define WGMMA_ACCS(s) ACCS_32(s, 0), ACCS_32(s, 32)
#define WGMMA_REGISTERS FIRST_60 ",%60,%61,%62,%63"
#elif WGMMA_N == 160
#define WGMMA_ACCS(s) ACCS_32(s, 0), ACCS_32(s, 32), ACCS_8(s, 64), ACCS_8(s, 72)
#define WGMMA_REGISTERS FIRST_60 TEN(6) TEN(7)
#elif WGMMA_N == 192
#define WGMMA_ACCS(s) ACCS_32(s, 0), ACCS_32(s, 32), ACCS_32(s, 64)
#define WGMMA_REGISTERS FIRST_60 TEN(6) TEN(7) TEN(8) ",%90,%91,%92,%93,%94,%95"
#elif WGMMA_N == 224
#define WGMMA_ACCS(s) ACCS_32(s, 0), ACCS_32(s, 32), ACCS_32(s, 64), ACCS_8(s, 96), ACCS_8(s, 104)
#define WGMMA_REGISTERS FIRST_60 TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) ",%110,%111"
#elif WGMMA_N == 256
#define WGMMA_ACCS(s) ACCS_32(s, 0), ACCS_32(s, 32), ACCS_32(s, 64), ACCS_32(s, 96)
#define WGMMA_REGISTERS FIRST_60 TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) ",%120,%121,%122,%123,%124,%125,%126,%127"
#endif
/* clang-format on */
#define WGMMA_INSTRUCTION                                                                                    \
    "wgmma.mma_async.sync.aligned.m64n" TEXT(WGMMA_N) "k" TEXT(MMA_K) MMA_ACC MMA_OPERANDS                   \
        " {" WGMMA_REGISTERS "}, "

/* No negation, and for two-byte floats which operands are transposed. */
#if A_IS_TRANSPOSED || B_IS_TRANSPOSED
#define WGMMA_OPTIONS ", 1, 1, " TEXT(A_IS_TRANSPOSED) ", " TEXT(B_IS_TRANSPOSED)
#elif MMA_K == 16
#define WGMMA_OPTIONS ", 1, 1, 0, 0"
#elif MMA_IS_FLOAT
#define WGMMA_OPTIONS ", 1, 1"
#else
#define WGMMA_OPTIONS ""
#endif
#if MMA_K == 16
#define FRAGMENT_OPTIONS ", 1, 1, 0"
#else
#define FRAGMENT_OPTIONS WGMMA_OPTIONS
#endif

#ifdef WGMMA_REGISTERS
/* Four warps start acc (64 x WGMMA_N) = a * b over 32 bytes of K, plus the old acc if `adds`. */
INLINE void wgmma(MMA_ACC_T acc[WGMMA_N / 2], ulong a, ulong b, uint adds)
{
    __asm__ volatile(SM90A("{.reg .pred adds; setp.ne.u32 adds, %[adds], 0; " WGMMA_INSTRUCTION
                           "%[a], %[b], adds" WGMMA_OPTIONS ";}")
                     : WGMMA_ACCS(acc)
                     : [a] "l"(a), [b] "l"(b), [adds] "r"(adds));
}

/* The same, for an `a` that is a fragment as mma() takes it. Its registers must not change before a wait. */
INLINE void wgmma_fragment(MMA_ACC_T acc[WGMMA_N / 2], uint4 a, ulong b, uint adds)
{
    __asm__ volatile(SM90A("{.reg .pred adds; setp.ne.u32 adds, %[adds], 0; " WGMMA_INSTRUCTION
                           "{%[x], %[y], %[z], %[w]}, %[b], adds" FRAGMENT_OPTIONS ";}")
                     : WGMMA_ACCS(acc)
                     : [x] "r"(a.x), [y] "r"(a.y), [z] "r"(a.z), [w] "r"(a.w), [b] "l"(b), [adds] "r"(adds));
}
#endif
