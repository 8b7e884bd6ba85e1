/* From the accumulators of mixed_input.cl to the sink, or to a split's partial sums.
 *
 * Compile time: those of tile_products.cl; MENDS_OVERFLOW, as weight_product.cl does. */
#pragma once

#include "nvidia/mixed_input/split_k.cl"
#include "nvidia/mixed_input/tile_products.cl"

/* The slices' accumulators are added in local memory, whose pitch keeps rows in different banks. */
#define SLICE_SUMS_PITCH (TILE_N + 4)
#define SLICE_SUMS_BYTES (K_SLICES > 1 ? K_SLICES * TILE_M * SLICE_SUMS_PITCH * 4 : 0)

/* A lane's columns in the row of accumulator i, which is one of a fragment's first column. */
INLINE acc_vec acc_across(const ACC_T acc[FRAGMENTS][ACC_COUNT], int i)
{
    return (acc_vec)(acc[0][i], acc[0][i + 2], acc[FRAGMENTS - 1][i], acc[FRAGMENTS - 1][i + 2]);
}

/* Writes those of a lane's accumulators that lie in the first `rows`, to a row-major tile in any memory. */
#define WRITE_ACCUMULATORS(memory, tile, pitch, rows)                                                        \
    UNROLLED                                                                                                 \
    for (int i = 0; i < ACC_COUNT; i += i % 2 ? 3 : 1) {                                                     \
        memory ACC_T *to = (tile) + (row_of_acc(0) * (pitch) + own_panel() * WEIGHT_PANEL + own_column()) +  \
                           (i / 4 * 8 + i % 2) * (pitch);                                                    \
        if (row_of_acc(i) >= (rows)) continue;                                                               \
        if (FRAGMENTS == 2)                                                                                  \
            *(memory acc_vec *)to = acc_across(acc, i);                                                      \
        else                                                                                                 \
            *(memory VECTOR(ACC_T, 2) *)to = acc_across(acc, i).lo;                                          \
    }

#if K_SLICES == 1
/* Those whose values the epilogue needs. */
#define STORED_COLUMN (own_panel() * WEIGHT_PANEL + own_column() / 4 * 4)

INLINE void store_panel(const epilogue *ep, const epilogue_columns *columns,
                        const ACC_T acc[FRAGMENTS][ACC_COUNT], tile_place place)
{
    const uint is_right = own_column() % 4 / 2, partner = LANE ^ 4;
    /* All are loaded before any result is stored, so that their waits overlap. */
    epilogue_row rows[ACC_COUNT / 4][FRAGMENTS];
    UNROLLED
    for (int i = 0; i < ACC_COUNT / 4 * FRAGMENTS; i++)
        rows[i / FRAGMENTS][i % FRAGMENTS] = epilogue_load_row(
            ep, place.row * TILE_M + row_of_acc(i / FRAGMENTS * 4) + is_right + i % FRAGMENTS, 0);
    UNROLLED
    for (int i = 0; i < ACC_COUNT; i += 4) {
        acc_vec upper = acc_across(acc, i), lower = acc_across(acc, i + 1);
        if (FRAGMENTS == 1) {
            /* Lanes with adjacent columns trade rows, so that each has four columns of one. */
            const uint2 given = as_uint2(is_right ? upper.lo : lower.lo);
            const VECTOR(ACC_T, 2) taken =
                AS(ACC_T, 2)((uint2)(from_lane(given.x, partner), from_lane(given.y, partner)));
            upper = is_right ? (acc_vec)(taken, lower.lo) : (acc_vec)(upper.lo, taken);
        }
        UNROLLED
        for (int r = 0; r < FRAGMENTS; r++) output_store(ep, &rows[i / 4][r], columns, r ? lower : upper);
    }
}

/* With wgmma a warp has only 32 bytes of each row, and so short a store takes as long as one of 64. The
 * results therefore go through a stage of the pipeline, so many rows at a time. A search stores no results.
 */
#define STAGES_RESULTS (USES_WGMMA && !CHUNK_COLUMNS)
#define STAGED_ROW_BYTES (TILE_N * DST_BYTES)
#define STAGED_PITCH (STAGED_ROW_BYTES + 16)
#define STAGED_ROWS                                                                                          \
    (SLICE_BYTES / STAGED_PITCH / 8 * 8 < TILE_M ? SLICE_BYTES / STAGED_PITCH / 8 * 8 : TILE_M)

INLINE void store_staged_rows(const epilogue *ep, local const char *stage, int first_row, int rows,
                              int first_column)
{
    const uint row_chunks = STAGED_ROW_BYTES / 16, pass_rows = CONSUMERS / row_chunks,
               own_row = (uint)get_local_id(0) / row_chunks, byte = (uint)get_local_id(0) % row_chunks * 16;
    global char *to = (global char *)output_address(ep, first_row + own_row, first_column) + byte;
    const int rows_left = min(rows, ep->m - first_row) - own_row;
    SYNC_ITEMS(CONSUMERS);
    UNROLLED
    for (int r = 0; r < STAGED_ROWS; r += pass_rows, to += pass_rows * ep->e.dst_row_stride * DST_BYTES) {
        if (ROUTING == ROUTES_BY_SEGMENTS)
            to = (global char *)output_address(ep, row_in_dst(ep, first_row + own_row + r), first_column) +
                 byte;
        if (r < rows && r < rows_left)
            *(global uint4 *)to =
                *(local const uint4 *)(stage + own_row * STAGED_PITCH + byte + r * STAGED_PITCH);
    }
}

INLINE void store_through_stage(const epilogue *ep, epilogue_columns columns,
                                const ACC_T acc[FRAGMENTS][ACC_COUNT], const tile_place place,
                                local char *stage)
{
    columns.c = OWN_COLUMNS(columns.c), columns.sums = OWN_COLUMNS(columns.sums);
    UNROLLED
    for (int v = 0; v < STAGE_VALUES; v++) columns.stage_values[v] = OWN_COLUMNS(columns.stage_values[v]);
    local char *own =
        stage + row_of_acc(0) * STAGED_PITCH + (own_panel() * WEIGHT_PANEL + own_column()) * DST_BYTES;
    UNROLLED
    for (int first = 0; first < TILE_M; first += STAGED_ROWS) {
        const int rows = TILE_M - first < STAGED_ROWS ? TILE_M - first : STAGED_ROWS,
                  first_row = place.row * TILE_M + first;
        epilogue_row loaded[STAGED_ROWS / 4];
        UNROLLED
        for (int i = 0; i < STAGED_ROWS / 4; i++)
            loaded[i] = epilogue_load_row(ep, first_row + row_of_acc(i / 2 * 4 + i % 2), 0);
        SYNC_ITEMS(CONSUMERS);
        UNROLLED
        for (int i = 0; i < STAGED_ROWS / 4; i++) {
            if (i >= rows / 4) continue;
            const dst_vec results = TO_DST(
                epilogue_apply(ep, &loaded[i], &columns, acc_across(acc, first / 2 + i / 2 * 4 + i % 2)));
            local char *to = own + (i / 2 * 8 + i % 2) * STAGED_PITCH;
            if (FRAGMENTS == 2)
                *(local dst_vec *)to = results;
            else
                *(local VECTOR(DST_T, 2) *)to = results.lo;
        }
        store_staged_rows(ep, stage, first_row, rows, place.column * TILE_N);
    }
    if (USES_WGMMA) publish_local_stores();
}

/* No layer that comes here has an integer bias. */
INLINE void store_tile(const epilogue *ep, const epilogue_columns *columns,
                       const ACC_T acc[FRAGMENTS][ACC_COUNT], const tile_place place, global ACC_T *partials,
                       local char *stage)
{
    const epilogue unguarded = epilogue_without_guards(*ep);
    if (partials) {
        WRITE_ACCUMULATORS(global, partials, TILE_N, ep->m - place.row * TILE_M)
    } else if (epilogue_is_simple(ep, place.column * TILE_N + TILE_N) &&
               (!STAGES_RESULTS || IS_ALIGNED((size_t)ep->dst | ep->e.dst_row_stride * DST_BYTES, 16))) {
        STAGES_RESULTS ? store_through_stage(&unguarded, *columns, acc, place, stage)
                       : store_panel(&unguarded, columns, acc, place);
    } else {
        store_panel(ep, columns, acc, place);
    }
}
#else
#define STORED_COLUMN PASS_COLUMN
#define PASSES ((TILE_M + PASS_ROWS - 1) / PASS_ROWS)

INLINE void store_slices(const epilogue *ep, const epilogue_columns *columns,
                         const ACC_T acc[FRAGMENTS][ACC_COUNT], const tile_place place,
                         global ACC_T *partials, local ACC_T *sums, const a_view a, const decoder *d)
{
    const uint row_count = min(ep->m - place.row * TILE_M, TILE_M);
    epilogue_row rows[PASSES];
    acc_vec totals[PASSES] = {0};
    SYNC_ITEMS(CONSUMERS);
    UNROLLED
    for (int pass = 0; pass < PASSES; pass++)
        rows[pass] = epilogue_load_row(ep, place.row * TILE_M + PASS_ROW + pass * PASS_ROWS, 0);
    WRITE_ACCUMULATORS(local, sums + (uint)get_local_id(0) / (32 * SLICE_WARPS) * TILE_M * SLICE_SUMS_PITCH,
                       SLICE_SUMS_PITCH, TILE_M)
    SYNC_ITEMS(CONSUMERS);
    UNROLLED
    for (int i = 0; i < PASSES * K_SLICES; i++) {
        const uint r = PASS_ROW + i / K_SLICES * PASS_ROWS;
        if (TILE_M % PASS_ROWS == 0 || r < row_count)
            totals[i / K_SLICES] +=
                *(local acc_vec *)(sums + (i % K_SLICES * TILE_M + r) * SLICE_SUMS_PITCH + PASS_COLUMN);
    }
    const epilogue unguarded = epilogue_without_guards(*ep);
    const bool is_simple = epilogue_is_simple(ep, place.column * TILE_N + TILE_N);
    UNROLLED
    for (uint pass = 0, r = PASS_ROW; pass < PASSES; pass++, r += PASS_ROWS) {
        if (r >= row_count) continue;
        acc_vec total = totals[pass];
#if MENDS_OVERFLOW
        if (columns->first < ep->n)
            total = mend_overflow(total, a_view_row(&a, rows[pass].index), d->w, place, columns->first);
#endif
        if (partials)
            *(global acc_vec *)(partials + r * TILE_N + PASS_COLUMN) = total;
        else if (is_simple)
            output_store_inside(&unguarded, &rows[pass], columns, total);
        else
            output_store(ep, &rows[pass], columns, total);
    }
}
#endif
