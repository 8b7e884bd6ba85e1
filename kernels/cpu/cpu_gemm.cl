/* The CPU kernel. One work-item, with no barriers, computes a block of results that suits a core's
 * second-level cache, in tiles of TILE_ROWS rows by two vectors, which vector_microkernel.cl or
 * amx_microkernel.cl multiplies.
 *
 * For each range of K it copies its rows of A, which may be a convolution's patches, then one panel of B at a
 * time (see cache_blocks.cl). With B_IN_PLACE it reads a packed B where it lies instead. While it multiplies,
 * it fetches what it will need next.
 *
 * Compile time: those of cache_blocks.cl, im2col_words.cl and store_transposed.cl; ROOM_BYTES, for the
 *               copies and the sums.
 * Run time:     A's strides; B's, which for packed panels two vectors wide lead only to a panel's rows; the
 *               block's size, in whole steps of K.
 * Edges:        terms past the last read as zero. Rows and columns past the last are dropped. */

#define B_STRIP_WORDS 1024 /* the depths of its panels together */
#define DST_STRIP_PANELS 2
#define SUMS_ROWS (B_SHIFT || ROW_SUMS_FUSED)
#define READS_ONE_ROW (TILE_ROWS == 1 && !B_IS_PACKED && !B_IS_QUANTIZED && TERMS_PER_WORD < 4)

/* Adds each row's terms to its sum, if B's zero points or its shift call for that. */
INLINE void sum_rows(local uint *row_sums, bool is_first, const a_copy a, int rows, int words)
{
#if TERMS_PER_WORD > 1
    const uint ones = TERMS_PER_WORD == 4 ? EVERY_BYTE : 0x00010001u;
    const int padded_terms = (words + LANES - 1) / LANES * LANES * TERMS_PER_WORD;
    NOT_UNROLLED
    for (int row = 0; SUMS_ROWS && row < rows; row++) {
        sum_run sums = 0;
        NOT_UNROLLED
        for (int w = 0; w < words; w += LANES) {
            const sum_run terms = *run_of(row_of(a, row), w);
            sums =
                (A_T)-1 < 0 && !A_SHIFT ? multiply_add(sums, ones, terms) : multiply_add(sums, terms, ones);
        }
        uint shares[LANES], sum = 0;
        VSTORE(LANES)(sums, 0, shares);
        for (int i = 0; i < LANES; i++) sum += shares[i];
        row_sums[row] = (is_first ? 0 : row_sums[row]) + sum - A_SHIFT * padded_terms;
    }
#endif
}

/* ab = (a + A_SHIFT)(b - B_SHIFT) + B_SHIFT a - A_SHIFT (b - B_SHIFT). This sums the last term. */
INLINE void correct_columns(local sum_run *corrections, bool is_first, const b_panel panel)
{
    if (!A_SHIFT) return;
    const int last_side = panel.in_place.lines > LANES;
    sum_run sums[2] = {0};
    NOT_UNROLLED
    for (int w = 0; w < panel.words; w++) {
        sums[0] = multiply_add(sums[0], A_SHIFT * EVERY_BYTE, panel_words(panel, w, 0));
        sums[1] = multiply_add(sums[1], A_SHIFT * EVERY_BYTE, panel_words(panel, w, last_side));
    }
    for (int side = 0; side < 2; side++) corrections[side] = (is_first ? 0 : corrections[side]) - sums[side];
}

INLINE sum_run corrected(sum_run sums, uint row_sum, local const sum_run *column_correction)
{
    if (B_SHIFT) sums += (SUM_T)(B_SHIFT * row_sum);
    return A_SHIFT ? sums + *column_correction : sums;
}

/* Only then do the guards take much of its time, and only then is it quick to compile once for each row. */
#if CHUNK_COLUMNS || STAGE == STAGE_RAW ||                                                                   \
    (STAGE == STAGE_FLOAT && defined(ACTIVATION_IDENTITY) && DST_BYTES >= 4 && !C_TERM)
#define EPILOGUE_IS_SHORT 1
#else
#define EPILOGUE_IS_SHORT 0
#endif

/* Storing each tile as it is finished lets its writes overlap the next one's arithmetic. */
INLINE void store_tile(const epilogue *ep, local const sum_run *tile, int first_row, int first_column,
                       local const uint *row_sums, local const sum_run *column_corrections)
{
    NOT_UNROLLED
    for (int side = 0; side < 2 && first_column + side * LANES < ep->n; side++) {
        const epilogue_columns columns = epilogue_load_columns(ep, first_column + side * LANES);
#if STORES_DOWN
        sum_run sums[TILE_ROWS];
        uint own_sums[TILE_ROWS];
        UNROLLED
        for (int i = 0; i < TILE_ROWS; i++) {
            own_sums[i] = SUMS_ROWS ? row_sums[i] : 0;
            sums[i] = corrected(tile[2 * i + side], own_sums[i], column_corrections + side);
        }
        store_down(ep, &columns, first_row, TILE_ROWS, sums, own_sums);
#else
        if (EPILOGUE_IS_SHORT && sink_is_inside(ep, first_row + TILE_ROWS, first_column + PANEL_COLUMNS)) {
            UNROLLED
            for (int i = 0; i < TILE_ROWS; i++) {
                const uint row_sum = SUMS_ROWS ? row_sums[i] : 0;
                const epilogue_row row = epilogue_load_row(ep, first_row + i, row_sum);
                sink_store_inside(ep, &row, &columns,
                                  corrected(tile[2 * i + side], row_sum, column_corrections + side));
            }
            continue;
        }
        NOT_UNROLLED
        for (int i = 0; i < TILE_ROWS; i++) {
            const uint row_sum = SUMS_ROWS ? row_sums[i] : 0;
            const epilogue_row row = epilogue_load_row(ep, first_row + i, row_sum);
            sink_store(ep, &row, &columns, corrected(tile[2 * i + side], row_sum, column_corrections + side));
        }
#endif
    }
}

/* A work-item's share of the product. Its operands start at its first row and column, and at term 0. */
typedef struct {
    operand a, b;
    int rows, row_tiles, panels, depth;
} block;

/* Terms from `k` on. After the last range, the next is the first of the next work-group's block, which most
 * likely lies below this one, or else to its right. */
typedef struct {
    int k, terms, next_k;
    bool is_first, is_last;
    int turns; /* that the lookaheads get during each panel */
} k_range;

INLINE k_range range_from(int k, const block of, const tile_place place)
{
    int terms = min(of.depth, place.k_end - k);
    if (READS_ONE_ROW && terms > STEP_TERMS) terms -= terms % STEP_TERMS;
    const bool is_last = k + terms == place.k_end;
    const int passes = of.row_tiles - 1 + max(short_tiles_for(of.rows - (of.row_tiles - 1) * TILE_ROWS), 1);
    const k_range range = {k,
                           terms,
                           is_last ? place.k_begin : k + terms,
                           k == place.k_begin,
                           is_last,
                           passes * ((terms + STEP_TERMS - 1) / STEP_TERMS)};
    return range;
}

/* The first column, within the block, and the first term of what is multiplied after `panels` panels. */
INLINE int2 place_after(int panels, const block of, const k_range range)
{
    if (panels < of.panels) return (int2)(panels * PANEL_COLUMNS, range.k);
    const bool goes_right = range.is_last && of.rows == of.a.lines;
    return (int2)(goes_right ? of.panels * PANEL_COLUMNS : 0, range.next_k);
}

/* Before panel j. A row-major B and the result are fetched in strips of panels, for longer stretches. */
INLINE void aim_lookaheads(lookahead ahead[LOOKAHEADS], int j, const block of, const k_range range,
                           const epilogue *ep, int first_row, int first_column)
{
    if (j == 0 && !READS_PATCHES)
        ahead[NEXT_A] = look_at_operand(part_from(of.a, range.is_last ? of.rows : 0, range.next_k), of.rows,
                                        of.depth, of.panels * range.turns);
    const uint strip = B_IS_PACKED || of.b.line_stride != 1
                           ? 1
                           : clamp(B_STRIP_WORDS * TERMS_PER_WORD / of.depth, 1, of.panels);
    if (!B_IS_QUANTIZED && j % strip == 0) {
        const int panels = min((int)strip, of.panels - j), turns = panels * range.turns;
        const int2 next = place_after(j + panels, of, range);
        const operand b = part_from(of.b, next.x, next.y);
        ahead[NEXT_B] = B_IS_PACKED ? look_at(b.first, 0, b.lines > 0,
                                              min(of.depth, b.terms) * PANEL_COLUMNS * sizeof(B_T), turns)
                                    : look_at_operand(b, strip * PANEL_COLUMNS, of.depth, turns);
    }
    if (!CHUNK_COLUMNS && TILE_ROWS > 1 && range.is_last && ep->e.dst_column_stride == 1 &&
        j % DST_STRIP_PANELS == 0) {
        const int next = j + DST_STRIP_PANELS;
        ahead[NEXT_DST] =
            look_at((global const char *)sink_address(ep, first_row, first_column + next * PANEL_COLUMNS),
                    ep->e.dst_row_stride * sizeof(DST_T), next < of.panels ? of.rows : 0,
                    DST_STRIP_PANELS * PANEL_COLUMNS * sizeof(DST_T), DST_STRIP_PANELS * range.turns);
    }
}

KERNEL multiply_on_cpu(MATMUL_ARGUMENTS)
{
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const int first_row = place.row * p.block_rows, rows = min(p.block_rows, p.m - first_row);
    const int first_column = place.column * p.block_columns,
              columns = min(p.block_columns, p.n - first_column);
    const reader rows_of_a = READER_OPEN(offsets);
    const operand a = {
        true, (global const char *)reader_row(&rows_of_a, 0), p.a.line_stride, p.a.depth_stride, p.m, p.k};
    const operand b = {false, (global const char *)OPERAND_B(offsets), p.b.line_stride, p.b.depth_stride, p.n,
                       p.k};
    const block own = {part_from(a, first_row, 0),
                       part_from(b, first_column, 0),
                       rows,
                       (rows + TILE_ROWS - 1) / TILE_ROWS,
                       (columns + PANEL_COLUMNS - 1) / PANEL_COLUMNS,
                       p.block_depth};
    const epilogue ep = EPILOGUE_OPEN(place, offsets);

    /* cpu_gemm.c sizes the block so that these fit. */
    local sum_run room[ROOM_BYTES / sizeof(sum_run)];
    const int depth_words = own.depth / TERMS_PER_WORD, padded_rows = own.row_tiles * TILE_ROWS;
    local sum_run *const b_copy = room;
    const a_copy a_words = {b_copy + (B_IN_PLACE ? 0 : 2 * depth_words), depth_words};
    local sum_run *const column_corrections = row_of(a_words, padded_rows);
    local sum_run *const tiles = column_corrections + (A_SHIFT ? 2 * own.panels : 0);
    local uint *const row_sums = (local uint *)room + ROOM_BYTES / sizeof(uint) - padded_rows;

    open_tiles();
    NOT_UNROLLED
    for (int k = place.k_begin; k < place.k_end;) {
        const k_range range = range_from(k, own, place);
        const int words = words_in(range.terms);
#if READS_PATCHES
        const patch_reader patches = PATCHES_OPEN(place, offsets);
        copy_patches(a_words, &patches, first_row, rows, k, k + range.terms);
#else
        copy_a(a_words, part_from(own.a, 0, k), rows, words);
#endif
        sum_rows(row_sums, range.is_first, a_words, padded_rows, words);
        const int panels_done = READS_ONE_ROW ? add_one_row(tiles, range.is_first, a_words,
                                                            part_from(own.b, 0, k), columns, words)
                                              : 0;
        lookahead ahead[LOOKAHEADS] = {0};
        NOT_UNROLLED
        for (int j = range.is_last ? 0 : panels_done; j < own.panels; j++) {
            const int column = first_column + j * PANEL_COLUMNS;
            const b_panel panel = {part_from(own.b, j * PANEL_COLUMNS, k), b_copy, words};
            if (!READS_ONE_ROW) aim_lookaheads(ahead, j, own, range, &ep, first_row, first_column);
#if B_IS_QUANTIZED
            const int2 next = place_after(j + 1, own, range);
            prefetch_weights(WEIGHTS_OPEN(), first_column + next.x, next.y, range.terms);
            decode_b(b_copy, WEIGHTS_OPEN(), b, column, k, range.terms);
#elif !B_IS_PACKED
            if (j >= panels_done) copy_plain_b(b_copy, panel.in_place, words);
#elif !B_IN_PLACE
            copy_packed_b(b_copy, panel.in_place, words);
#endif
            correct_columns(column_corrections + 2 * j, range.is_first, panel);
            NOT_UNROLLED
            for (int i = 0, row = 0; i < own.row_tiles; i++, row += TILE_ROWS) {
                /* With one range of K, a single tile serves them all and stays in the first-level cache. */
                const bool is_kept = !range.is_first || !range.is_last || TILE_ROWS == 1;
                local sum_run *tile = tiles + (is_kept ? j * own.row_tiles + i : 0) * (long)TILE_RUNS;
                if (j >= panels_done)
                    multiply_part_of_tile(tile, rows - row, range.is_first, row_of(a_words, row), panel,
                                          ahead);
                if (range.is_last)
                    store_tile(&ep, tile, first_row + row, column, row_sums + row,
                               column_corrections + 2 * j);
            }
        }
        k += range.terms;
    }
    close_tiles();
}
