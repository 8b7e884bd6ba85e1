/* The CPU kernel. One work-item, with no barriers, computes a block of results that suits a core's
 * second-level cache, in tiles of TILE_ROWS rows by two vectors, which vector_microkernel.cl or
 * amx_microkernel.cl multiplies.
 *
 * For each range of K it copies its rows of A, which may come through im2col, then one panel of B at a time
 * (see cache_blocks.cl). With B_IN_PLACE it reads a packed B where it lies instead. While it multiplies, it
 * fetches what it will need next.
 *
 * Compile time: those of cache_blocks.cl, im2col_words.cl and store_transposed.cl; ROOM_BYTES, for the copies
 *               and the accumulators; STORED_TILES, stored at a time with up to SHORT_WORDS; HAS_ROW_ZEROS,
 * where each row of A has its own zero point. Run time:     A's strides; B's, which for packed panels two
 * vectors wide lead only to a panel's rows; the block's size, in whole steps of K. Edges:        elements
 * past K read as zero. Rows and columns past the last are dropped. */

#include "cpu/cache_blocks.cl"
#include "cpu/dst_columns.cl"
#include "cpu/lookahead.cl"
#include "cpu/plain_gemv.cl"
#include "operand/a_view.cl"
#if HAS_AMX
#include "cpu/amx_microkernel.cl"
#else
#include "cpu/vector_microkernel.cl"
#endif
#if READS_IM2COL
#include "cpu/im2col_words.cl"
#endif
#if STORES_TRANSPOSED
#include "cpu/store_transposed.cl"
#endif

#define B_STRIP_WORDS 1024 /* along K, of its panels together */
#define DST_STRIP_PANELS 2
#define SUMS_ROWS (B_SHIFT || ROW_SUMS_FUSED)
#define IS_PLAIN_GEMV (TILE_ROWS == 1 && !B_IS_PACKED && !B_IS_QUANTIZED && K_PER_WORD < 4)

/* Adds each row's elements to its sum, if B's zero points or its shift call for that. */
INLINE void sum_rows(local uint *row_sums, bool is_first, const a_copy a, int rows, int words)
{
#if K_PER_WORD > 1 && !PAIRS_BF16
    const uint ones = K_PER_WORD == 4 ? EVERY_BYTE : 0x00010001u;
    const int padded_k = (words + LANES - 1) / LANES * LANES * K_PER_WORD;
    NOT_UNROLLED
    for (int row = 0; SUMS_ROWS && row < rows; row++) {
        acc_vec acc = 0;
        NOT_UNROLLED
        for (int w = 0; w < words; w += LANES) {
            const acc_vec elements = *vector_of(row_of(a, row), w);
            acc = (A_T)-1 < 0 && !A_SHIFT ? multiply_add(acc, ones, elements)
                                          : multiply_add(acc, elements, ones);
        }
        uint partials[LANES], sum = 0;
        VSTORE(LANES)(acc, 0, partials);
        for (int i = 0; i < LANES; i++) sum += partials[i];
        row_sums[row] = (is_first ? 0 : row_sums[row]) + sum - A_SHIFT * padded_k;
    }
#endif
}

/* ab = (a + A_SHIFT)(b - B_SHIFT) + B_SHIFT a - A_SHIFT (b - B_SHIFT). This sums the last term. */
INLINE void correct_columns(local acc_vec *corrections, bool is_first, const b_panel panel)
{
    if (!A_SHIFT) return;
    const int last_side = panel.in_place.size_mn > LANES;
    acc_vec acc[2] = {0};
    NOT_UNROLLED
    for (int w = 0; w < panel.words; w++) {
        acc[0] = multiply_add(acc[0], TOP_BITS, panel_words(panel, w, 0));
        acc[1] = multiply_add(acc[1], TOP_BITS, panel_words(panel, w, last_side));
    }
    for (int side = 0; side < 2; side++) corrections[side] = (is_first ? 0 : corrections[side]) - acc[side];
}

INLINE acc_vec corrected(acc_vec acc, uint row_sum, acc_vec column_correction)
{
    if (B_SHIFT) acc += (ACC_T)(B_SHIFT * row_sum);
    return A_SHIFT ? acc + column_correction : acc;
}

/* Of adjacent tiles. Their `rows` exist. */
INLINE void store_tiles(const epilogue *ep, local const acc_vec *tiles, int first_row, int rows,
                        const dst_columns sides[2], local const uint *row_sums,
                        local const acc_vec *column_corrections)
{
    NOT_UNROLLED
    for (int side = 0; side < 2 && sides[side].values.first < ep->n; side++) {
        const epilogue_columns columns = sides[side].values;
        const acc_vec correction = A_SHIFT ? column_corrections[side] : 0;
        local const acc_vec *acc = tiles + side;
#if STORES_TRANSPOSED
        acc_vec own[TILE_ROWS];
        uint own_sums[TILE_ROWS];
        UNROLLED
        for (int i = 0; i < TILE_ROWS; i++) {
            own_sums[i] = SUMS_ROWS ? row_sums[i] : 0;
            own[i] = corrected(acc[2 * i], own_sums[i], correction);
        }
        store_transposed(ep, &columns, first_row, TILE_ROWS, own, own_sums);
#else
        if (!sides[side].needs_guards) {
            const epilogue unguarded = epilogue_without_guards(*ep);
            _Pragma("unroll 2") for (int i = 0; i < rows; i++)
            {
                const uint row_sum = SUMS_ROWS ? row_sums[i] : 0;
                const epilogue_row row = epilogue_load_row(&unguarded, first_row + i, row_sum);
                output_store_inside(&unguarded, &row, &columns, corrected(acc[2 * i], row_sum, correction));
            }
            continue;
        }
        NOT_UNROLLED
        for (int i = 0; i < rows; i++) {
            const uint row_sum = SUMS_ROWS ? row_sums[i] : 0;
            const epilogue_row row = epilogue_load_row(ep, first_row + i, row_sum);
            output_store(ep, &row, &columns, corrected(acc[2 * i], row_sum, correction));
        }
#endif
    }
}

/* A work-item's share of the product. Its operands start at its first row and column, and at k = 0. */
typedef struct {
    operand a, b;
    int rows, row_tiles, panels, size_k;
} block;

/* Part of K, from `k` on. After the last range, the next is the first of the next work-group's block, which
 * most likely lies below this one, or else to its right. */
typedef struct {
    int k, size_k, next_k;
    bool is_first, is_last;
    int turns; /* that the lookaheads get during each panel */
} k_range;

INLINE k_range range_from(int k, const block of, const tile_place place)
{
    int size_k = min(of.size_k, place.k_end - k);
    if (IS_PLAIN_GEMV && size_k > STEP_K) size_k -= size_k % STEP_K;
    const bool is_last = k + size_k == place.k_end;
    const int passes = of.row_tiles - 1 + max(short_tiles_for(of.rows - (of.row_tiles - 1) * TILE_ROWS), 1);
    const k_range range = {k,
                           size_k,
                           is_last ? place.k_begin : k + size_k,
                           k == place.k_begin,
                           is_last,
                           passes * ((size_k + STEP_K - 1) / STEP_K)};
    return range;
}

/* The first column, within the block, and the first k of what is multiplied after `panels` panels. */
INLINE int2 place_after(int panels, const block of, const k_range range)
{
    if (panels < of.panels) return (int2)(panels * PANEL_COLUMNS, range.k);
    const bool goes_right = range.is_last && of.rows == of.a.size_mn;
    return (int2)(goes_right ? of.panels * PANEL_COLUMNS : 0, range.next_k);
}

/* Before panel j. A row-major B and the result are fetched in strips of panels, for longer stretches. */
INLINE void aim_lookaheads(lookahead ahead[LOOKAHEADS], int j, const block of, const k_range range,
                           const epilogue *ep, int first_row, int first_column)
{
    if (j == 0 && !READS_IM2COL)
        ahead[NEXT_A] = look_at_operand(part_from(of.a, range.is_last ? of.rows : 0, range.next_k), of.rows,
                                        of.size_k, of.panels * range.turns);
    const uint strip =
        B_IS_PACKED || of.b.mn_stride != 1 ? 1 : clamp(B_STRIP_WORDS * K_PER_WORD / of.size_k, 1, of.panels);
    if (!B_IS_QUANTIZED && j % strip == 0) {
        const int panels = min((int)strip, of.panels - j), turns = panels * range.turns;
        const int2 next = place_after(j + panels, of, range);
        const operand b = part_from(of.b, next.x, next.y);
        ahead[NEXT_B] = B_IS_PACKED ? look_at(b.first, 0, b.size_mn > 0,
                                              min(of.size_k, b.size_k) * PANEL_COLUMNS * sizeof(B_T), turns)
                                    : look_at_operand(b, strip * PANEL_COLUMNS, of.size_k, turns);
    }
    if (!CHUNK_COLUMNS && DST_BYTES > 1 && TILE_ROWS > 1 && range.is_last && ep->e.dst_column_stride == 1 &&
        j % DST_STRIP_PANELS == 0) {
        const int next = j + DST_STRIP_PANELS;
        ahead[NEXT_DST] =
            look_at((global const char *)output_address(ep, first_row, first_column + next * PANEL_COLUMNS),
                    ep->e.dst_row_stride * sizeof(DST_T), next < of.panels ? of.rows : 0,
                    DST_STRIP_PANELS * PANEL_COLUMNS * sizeof(DST_T), DST_STRIP_PANELS * range.turns);
    }
}

KERNEL multiply_on_cpu(MATMUL_ARGUMENTS)
{
    const tile_place place = place_tile(p, GROUP_INDEX);
    if (!ENTER_SEGMENT(place, place.row * p.block_rows)) return;
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const int first_row = place.row * p.block_rows, rows = min(p.block_rows, p.m - first_row);
    const int first_column = place.column * p.block_columns,
              columns = min(p.block_columns, p.n - first_column);
    const a_view rows_of_a = A_VIEW_OPEN(offsets);
    const operand a = {true, (global const char *)a_view_row(&rows_of_a, 0), p.a.mn_stride, p.a.k_stride, p.m,
                       p.k};
    const operand b = {false, (global const char *)OPERAND_B(offsets), p.b.mn_stride, p.b.k_stride, p.n, p.k};
    const block own = {part_from(a, first_row, 0),
                       part_from(b, first_column, 0),
                       rows,
                       (rows + TILE_ROWS - 1) / TILE_ROWS,
                       (columns + PANEL_COLUMNS - 1) / PANEL_COLUMNS,
                       p.block_k};
    epilogue ep = EPILOGUE_OPEN(place, offsets);
    ep.e.has_row_zeros = HAS_ROW_ZEROS;

    /* cpu_gemm.c sizes the block so that these fit. */
    local acc_vec room[ROOM_BYTES / sizeof(acc_vec)];
    const int k_words = own.size_k / K_PER_WORD, padded_rows = own.row_tiles * TILE_ROWS;
    local acc_vec *const b_copy = room;
    const a_copy a_words = {b_copy + (B_IN_PLACE ? 0 : 2 * k_words), k_words};
    local acc_vec *const column_corrections = row_of(a_words, padded_rows);
    local acc_vec *const tiles = column_corrections + (A_SHIFT ? 2 * own.panels : 0);
    local uint *const row_sums = (local uint *)room + ROOM_BYTES / sizeof(uint) - padded_rows;

    /* Storing each tile at once lets its writes overlap the next one's arithmetic, unless K is short. */
    const int stored_rows = TILE_ROWS * (!STORES_TRANSPOSED && k_words <= SHORT_WORDS ? STORED_TILES : 1);

    open_tiles();
    NOT_UNROLLED
    for (int k = place.k_begin; k < place.k_end;) {
        const k_range range = range_from(k, own, place);
        const int words = words_in(range.size_k);
#if READS_IM2COL
        const im2col_view im2col = IM2COL_OPEN(place, offsets);
        copy_im2col(a_words, &im2col, first_row, rows, k, k + range.size_k);
#else
        copy_a(a_words, part_from(own.a, 0, k), rows, words);
#endif
        sum_rows(row_sums, range.is_first, a_words, padded_rows, words);
        arrange_a(a_words, padded_rows, words);
#if PAIRS_BF16
        const bool a_has_tiny = a_has_tiny_elements(a_words, padded_rows, words);
#endif
        const int panels_done =
            IS_PLAIN_GEMV ? add_gemv(tiles, range.is_first, a_words, part_from(own.b, 0, k), columns, words)
                          : 0;
        lookahead ahead[LOOKAHEADS] = {0};
        NOT_UNROLLED
        for (int j = range.is_last ? 0 : panels_done; j < own.panels; j++) {
            const int column = first_column + j * PANEL_COLUMNS;
            b_panel panel = {part_from(own.b, j * PANEL_COLUMNS, k), b_copy, words};
            if (!IS_PLAIN_GEMV) aim_lookaheads(ahead, j, own, range, &ep, first_row, first_column);
#if B_IS_QUANTIZED
            const int2 next = place_after(j + 1, own, range);
            prefetch_weights(WEIGHTS_OPEN(), first_column + next.x, next.y, range.size_k);
            decode_b(b_copy, WEIGHTS_OPEN(), b, column, k, range.size_k);
#elif !B_IS_PACKED
            if (j >= panels_done) copy_plain_b(b_copy, panel.in_place, words);
#elif !B_IN_PLACE
            copy_packed_b(b_copy, panel.in_place, words);
#endif
#if PAIRS_BF16
            panel.has_tiny = a_has_tiny || b_has_tiny_elements(panel);
#endif
            correct_columns(column_corrections + 2 * j, range.is_first, panel);
            dst_columns sides[2];
            UNROLLED
            for (int side = 0; side < 2; side++) open_columns(sides + side, &ep, column + side * LANES);
            NOT_UNROLLED
            for (int row = 0; row < rows; row += stored_rows) {
                /* With one range of K, the same tiles serve them all and stay in the first-level cache. */
                const bool is_kept = !range.is_first || !range.is_last || TILE_ROWS == 1;
                local acc_vec *const acc = tiles + (is_kept ? 2L * (j * padded_rows + row) : 0);
                const int count = min(stored_rows, rows - row);
                if (j >= panels_done)
                    multiply_rows(acc, count, range.is_first, rows_from(a_words, row), panel, ahead);
                if (range.is_last)
                    store_tiles(&ep, acc, first_row + row, count, sides, row_sums + row,
                                column_corrections + 2 * j);
            }
        }
        k += range.size_k;
    }
    close_tiles();
}
