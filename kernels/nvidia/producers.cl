/* The producer warps that fill wgmma.cl's pipeline, one for each operand, or all four for a convolution. A
 * stage holds TF32_PARTS times a tile of A and one of B, each a step deep.
 *
 * Compile time: TILE_M, TILE_N, TF32_PARTS, B_IS_PLAIN, and those of hopper.cl. */
#pragma once

#include "nvidia/pipeline.cl"
#if READS_IM2COL
#include "nvidia/im2col_chunks.cl"
#endif

#define A_BYTES (TILE_M * STEP_BYTES)
#define B_BYTES (TILE_N * STEP_BYTES)
#define TF32_PART_BYTES (A_BYTES + B_BYTES)
#define STAGE_BYTES (TF32_PARTS * TF32_PART_BYTES)

INLINE uint stage_address(pipeline_state at) { return at.base + at.stage * STAGE_BYTES; }

/* Every warp comes here once: the consumers when the tensor maps are there, and the producers when they have
 * found their first tile. */
enum { OPENING_BARRIER = 2 };
INLINE void await_opening(void) { sync_at(OPENING_BARRIER, GROUP_SIZE); }

INLINE void await_inputs(bool is_first_tile)
{
    if (is_first_tile) await_opening(), await_previous_grid();
}

/* A box has no more rows than its matrix. The rest of the tile then holds anything, and its accumulators are
 * dropped. */
INLINE int box_mn(bool is_a, const matmul_params p) { return is_a ? min(p.m, TILE_M) : min(p.n, TILE_N); }

INLINE uint box_bytes(bool is_a, const matmul_params p)
{
    const bool is_transposed = is_a ? A_IS_TRANSPOSED : B_IS_TRANSPOSED;
    return TF32_PARTS * (!is_transposed ? box_mn(is_a, p) : is_a ? TILE_M : TILE_N) * STEP_BYTES;
}

/* A step of a plain operand, from its row or column `mn` on. */
INLINE void load_boxes(pipeline_state at, global const char *map, bool is_a, int mn, int step, int matrix)
{
    const bool is_transposed = is_a ? A_IS_TRANSPOSED : B_IS_TRANSPOSED;
    const uint dst = stage_address(at) + (is_a ? 0 : A_BYTES);
    UNROLLED
    for (int i = 0; is_transposed && i < (is_a ? TILE_M : TILE_N) / STRIP_COLUMNS; i++) {
        const box_corner corner = {mn * (int)sizeof(A_T) + i * STEP_BYTES, step * STEP_K, matrix};
        tma_load(dst + i * BLOCK_BYTES, map, corner, full_barrier(at));
    }
    UNROLLED
    for (int part = 0; !is_transposed && part < TF32_PARTS; part++) {
        const box_corner corner = {(step * TF32_PARTS + part) * STEP_BYTES, mn, matrix};
        tma_load(dst + part * TF32_PART_BYTES, map, corner, full_barrier(at));
    }
}

INLINE int matrix_at(long offset) { return (ulong)offset * sizeof(A_T) / TMA_CHUNK_BYTES; }

/* For a plain operand. */
INLINE void produce_boxes(pipeline_state at, global const char *map, bool is_a, const matmul_params p,
                          global const char *constants_buffer)
{
    FOR_EACH_32_WAVES (first_tile) {
        const tile_place place = place_in_wave(p, first_tile, get_local_id(0) % 32);
        const long offset = BATCH_OFFSETS(place.batch).of[is_a ? MATMUL_A : MATMUL_B];
        await_inputs(first_tile == get_group_id(0));
        FOR_EACH_WAVE (wave, first_tile) {
            const int mn = from_lane(is_a ? place.row : place.column, wave) * (is_a ? TILE_M : TILE_N);
            const int matrix = from_lane(matrix_at(offset), wave),
                      end = from_lane(steps_to(place.k_end), wave);
            NOT_UNROLLED
            for (int step = from_lane(steps_to(place.k_begin), wave); step < end; step++, advance(&at)) {
                barrier_wait(empty_barrier(at), at.phase ^ 1);
                if (!is_elected()) continue;
                barrier_expect(full_barrier(at), box_bytes(is_a, p));
                load_boxes(at, map, is_a, mn, step, matrix);
            }
        }
    }
}

/* B in tensor-core tiles comes in pieces of a strip, or of half a strip where a tile can start there. */
#define PIECE_COLUMNS (TILE_N % STRIP_COLUMNS ? STRIP_COLUMNS / 2 : STRIP_COLUMNS)
#define PIECE_BYTES (PIECE_COLUMNS * STEP_BYTES)
#define PIECES (TILE_N / PIECE_COLUMNS)

/* Pieces past N repeat the last. */
INLINE global const char *find_piece(global const B_T *b, const matmul_params p, uint piece)
{
    const uint mn = min(piece, (p.n - 1u) / PIECE_COLUMNS) * PIECE_COLUMNS;
    return (global const char *)(b + mn / STRIP_COLUMNS * p.b.strip_stride) + mn % STRIP_COLUMNS * STEP_BYTES;
}

INLINE void produce_strips(pipeline_state at, global const char *b_buffer, const matmul_params p,
                           global const char *constants_buffer)
{
    FOR_EACH_32_WAVES (first_tile) {
        const tile_place place = place_in_wave(p, first_tile, get_local_id(0) % 32);
        const uint2 matrix = as_uint2((ulong)OPERAND_B(BATCH_OFFSETS(place.batch)));
        FOR_EACH_WAVE (wave, first_tile) {
            global const B_T *b =
                (global const B_T *)as_ulong((uint2)(from_lane(matrix.x, wave), from_lane(matrix.y, wave)));
            const uint first = from_lane(place.column, wave) * PIECES;
            global const char *pieces[PIECES];
            UNROLLED
            for (int i = 0; i < PIECES; i++) pieces[i] = find_piece(b, p, first + i);
            const int end = from_lane(steps_to(place.k_end), wave);
            await_inputs(first_tile == get_group_id(0) && wave == 0);
            NOT_UNROLLED
            for (int step = from_lane(steps_to(place.k_begin), wave); step < end; step++, advance(&at)) {
                barrier_wait(empty_barrier(at), at.phase ^ 1);
                if (!is_elected()) continue;
                barrier_expect(full_barrier(at), TF32_PARTS * B_BYTES);
                UNROLLED
                for (int i = 0; i < TF32_PARTS * PIECES; i++) {
                    const uint to = stage_address(at) + i % TF32_PARTS * TF32_PART_BYTES + A_BYTES +
                                    i / TF32_PARTS * PIECE_BYTES;
                    global const char *from =
                        pieces[i / TF32_PARTS] + step * STRIP_STEP_BYTES + i % TF32_PARTS * BLOCK_BYTES;
                    /* With one short tile of rows, B is read once, and sets the pace. */
                    if (TILE_M == 64 && p.tiles_m == 1)
                        tma_load_bulk_streaming(to, from, PIECE_BYTES, full_barrier(at));
                    else
                        tma_load_bulk(to, from, PIECE_BYTES, full_barrier(at));
                }
            }
        }
    }
}

#if READS_IM2COL
/* Each work-item's copies arrive, and then each warp, for its share of B. */
#define FULL_ARRIVALS (IM2COL_COPIERS + 4)

/* For a whole warpgroup. Its warps also share the pieces of B, or the first loads a plain one. */
INLINE void produce_im2col(pipeline_state at, global const char *b_map, uint warp, MATMUL_ARGUMENTS)
{
    const uint b_bytes =
        B_IS_PLAIN ? (warp == 0) * box_bytes(false, p) : (PIECES + 3 - warp) / 4 * PIECE_BYTES;
    NOT_UNROLLED
    for (uint tile = 0; get_group_id(0) + tile * get_num_groups(0) < tile_count(p); tile++) {
        const tile_place place = place_in_wave(p, get_group_id(0), tile);
        const batch_offsets offsets = BATCH_OFFSETS(place.batch);
        const im2col_copier im2col = open_im2col_copier(IM2COL_OPEN(place, offsets), place.row * TILE_M);
        await_inputs(tile == 0);
        NOT_UNROLLED
        for (int step = steps_to(place.k_begin); step < steps_to(place.k_end); step++, advance(&at)) {
            barrier_wait(empty_barrier(at), at.phase ^ 1);
            copy_im2col(stage_address(at), &im2col, p, step);
            barrier_arrive_after_copies(full_barrier(at));
            if (!is_elected()) continue;
            barrier_expect(full_barrier(at), b_bytes);
            if (B_IS_PLAIN && warp == 0)
                load_boxes(at, b_map, false, place.column * TILE_N, step, matrix_at(offsets.of[MATMUL_B]));
            UNROLLED
            for (uint i = 0; !B_IS_PLAIN && i < PIECES && i + warp < PIECES; i += 4)
                tma_load_bulk(stage_address(at) + A_BYTES + (i + warp) * PIECE_BYTES,
                              find_piece(OPERAND_B(offsets), p, place.column * PIECES + i + warp) +
                                  step * STRIP_STEP_BYTES,
                              PIECE_BYTES, full_barrier(at));
        }
    }
    wait_for_all_copies();
}
#else
#define FULL_ARRIVALS 2
#endif

/* im2col's rows are not written by TMA. */
INLINE void await_stage(pipeline_state at)
{
    barrier_wait(full_barrier(at), at.phase);
    if (READS_IM2COL) publish_local_stores();
}
