/* Split K in one launch. Only the tiles of the last wave are split, among the compute units that they would
 * leave idle. Each split writes its partial sums to the scratch buffer. Once all have, each adds up a share
 * of the tile's rows, in the order of the splits.
 *
 * OpenCL does not promise that work-groups run side by side. So one that has more to do, or has waited too
 * long, leaves its share to the last that arrives. A tile's semaphore is zero but for its top bit whenever no
 * launch uses it:
 *
 *    | 63: flips with the last arrival | 62..32: counts arrivals | 31..0: the splits that have left |
 *
 * Compile time: those of tile_shape.cl; IS_PERSISTENT, for a persistent kernel.
 * Run time:     there are at most 32 splits. */
#pragma once

#include "nvidia/hopper.cl"
#include "nvidia/mixed_input/tile_shape.cl"
#include "operand/output.cl"

/* The consumers take a tile as vectors of four columns, in passes of so many rows. */
#define PASS_ROWS (CONSUMERS / (TILE_N / 4))
#define PASS_ROW ((uint)get_local_id(0) / (TILE_N / 4))
#define PASS_COLUMN ((uint)get_local_id(0) % (TILE_N / 4) * 4)

/* What a work-group takes at once: a whole tile, or one split. */
INLINE uint work_count(const matmul_params p) { return p.whole_tiles + p.split_tiles * p.splits; }

#define FOR_OWN_WORK(index)                                                                                  \
    NOT_UNROLLED                                                                                             \
    for (uint index = GROUP_INDEX; IS_PERSISTENT ? index < work_count(p) : index == GROUP_INDEX;             \
         index += IS_PERSISTENT ? get_num_groups(0) : 1)

INLINE bool is_last_work(const matmul_params p, uint index)
{
    return !IS_PERSISTENT || index + get_num_groups(0) >= work_count(p);
}

/* A work-group that starts late holds up the whole launch, so a usual layer takes as few divisions as it can.
 */
INLINE tile_place place_work(const matmul_params p, uint index)
{
    uint tile = index, split = 0, depth = p.k;
    if (index >= p.whole_tiles) {
        const uint past = index - p.whole_tiles;
        tile = p.whole_tiles + past / p.splits, split = past % p.splits, depth = p.k_per_split;
    }
    matmul_params unsplit = p;
    unsplit.splits = 1;
    tile_place place = p.batches == 1 && p.tiles_m <= USUAL_RASTER_ROWS
                           ? (tile_place){tile % p.tiles_m, tile / p.tiles_m}
                           : place_tile(unsplit, tile);
    place.split = split, place.k_begin = split * depth, place.k_end = min(place.k_begin + depth, (uint)p.k);
    return place;
}

/* Of the work at `index`, which is a split. They are rows of TILE_N. */
INLINE global ACC_T *partial_sums(global char *scratch, const matmul_params p, uint index)
{
    return (global ACC_T *)(scratch + p.partial_sums_at) +
           (ulong)(index - p.whole_tiles) * (min(p.m, TILE_M) * TILE_N);
}

INLINE global ulong *semaphore_of(global const char *constants, const matmul_params p, uint index)
{
    global const char *first =
        p.graph_memory ? graph_memory(p, get_num_groups(0)) : constants + p.semaphores_at;
    return (global ulong *)(first + (ulong)((index - p.whole_tiles) / p.splits) * SEMAPHORE_BYTES);
}

/* For a whole warp. If the assembler saw its lanes part here, it would also slow the main loop. */
INLINE long add_to_semaphore(global ulong *semaphore, long addend)
{
    __asm__ volatile(
        "{.reg .pred first; setp.eq.u32 first, %2, 0; @first atom.acq_rel.gpu.global.add.u64 %0, [%1], %0;}"
        : "+l"(addend)
        : "l"(semaphore), "r"(LANE)
        : "memory");
    return as_long((uint2)(from_lane(as_uint2(addend).x, 0), from_lane(as_uint2(addend).y, 0)));
}

/* For one warp. Gives a bit for each share that this work-group must add up. */
INLINE uint arrive(global ulong *semaphore, uint split, uint splits, bool has_share, bool waits)
{
    const ulong arrival = split ? 1UL << 32 : (1UL << 63) - ((splits - 1UL) << 32);
    const uint own = (uint)has_share << split;
    const long before = add_to_semaphore(semaphore, arrival);
    if ((before ^ (long)(before + arrival)) < 0) {
        const uint left = before;
        if (left) add_to_semaphore(semaphore, -(long)left);
        return left | own;
    }
    if (!has_share) return 0;
    NOT_UNROLLED
    for (int polls = 0; waits && polls < MOST_POLLS; polls++)
        if (from_lane((before ^ (long)load_acquiring(semaphore)) < 0, 0)) return own;
    if ((before ^ add_to_semaphore(semaphore, own)) >= 0) return 0;
    add_to_semaphore(semaphore, -(long)own);
    return own;
}

/* So many loads are on their way at once. */
#define ROWS_AT_ONCE (TILE_M >= 16 * PASS_ROWS ? 4 : TILE_M >= 8 * PASS_ROWS ? 2 : 1)
#define SPLITS_AT_ONCE (TILE_M >= 4 * PASS_ROWS ? 4 : 8)

INLINE void add_rows(const epilogue *ep, const epilogue_columns *columns, global const ACC_T *first_split,
                     const matmul_params p, int tile_row, uint first, uint end)
{
    const uint split_stride = min(p.m, TILE_M) * TILE_N;
    NOT_UNROLLED
    for (; first < end; first += ROWS_AT_ONCE * PASS_ROWS) {
        const uint r = first + PASS_ROW;
        acc_vec totals[ROWS_AT_ONCE] = {0};
        epilogue_row rows[ROWS_AT_ONCE];
        UNROLLED
        for (int i = 0; i < ROWS_AT_ONCE; i++)
            rows[i] = epilogue_load_row(ep, tile_row + r + i * PASS_ROWS, 0);
        NOT_UNROLLED
        for (uint split = 0; split < p.splits; split += SPLITS_AT_ONCE) {
            global const ACC_T *from = first_split + split * split_stride + r * TILE_N + PASS_COLUMN;
            uint4 parts[SPLITS_AT_ONCE][ROWS_AT_ONCE];
            UNROLLED
            for (int s = 0; s < SPLITS_AT_ONCE; s++, from += split_stride) {
                UNROLLED
                for (int i = 0; i < ROWS_AT_ONCE; i++)
                    parts[s][i] = load_coherent(from + i * PASS_ROWS * TILE_N,
                                                split + s < p.splits && r + i * PASS_ROWS < end);
            }
            UNROLLED
            for (int i = 0; i < SPLITS_AT_ONCE * ROWS_AT_ONCE; i++)
                totals[i % ROWS_AT_ONCE] += AS(ACC_T, 4)(parts[i / ROWS_AT_ONCE][i % ROWS_AT_ONCE]);
        }
        UNROLLED
        for (int i = 0; i < ROWS_AT_ONCE; i++)
            if (r + i * PASS_ROWS < end) output_store(ep, &rows[i], columns, totals[i]);
    }
}

/* For all the consumers, once they have written their partial sums. */
INLINE void add_splits(const epilogue *ep, const epilogue_columns *columns, global const ACC_T *first_split,
                       global ulong *semaphore, const matmul_params p, const tile_place place, bool may_wait,
                       local uint *note)
{
    const uint rows = min(p.m - place.row * TILE_M, TILE_M), share_rows = (rows + p.splits - 1) / p.splits;
    SYNC_ITEMS(CONSUMERS);
    if (from_lane(get_local_id(0), 0) == 0)
        *note = arrive(semaphore, place.split, p.splits, place.split * share_rows < rows, may_wait);
    SYNC_ITEMS(CONSUMERS);
    NOT_UNROLLED
    for (uint shares = from_lane(*note, 0); shares; shares &= shares - 1) {
        const uint first = popcount(~shares & (shares - 1)) * share_rows;
        add_rows(ep, columns, first_split, p, place.row * TILE_M, first, min(first + share_rows, rows));
    }
}
