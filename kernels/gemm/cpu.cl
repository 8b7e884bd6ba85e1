/* The CPU kernel. One work-item, with no barriers, computes a block of results that suits a core's
 * second-level cache, in register tiles of TILE_ROWS rows by two vectors.
 *
 * For each range of K it copies its rows of A into private memory, then one panel of B at a time, turning
 * both into words (see words.cl). With B_IN_PLACE it reads B where it lies instead, which suits a packed B,
 * or one that only one tile will read.
 *
 * Compile time: those of words.cl; TILE_ROWS, B_IN_PLACE, B_IS_PACKED, STREAM_TERMS;
 *               MAX_ROWS, MAX_TILES and MAX_WORDS, which bound the block.
 * Run time:     A's strides; B's strides, or panels two vectors wide; the block's size.
 * Edges:        what lies outside an operand reads as zero. */

#define PANEL_COLUMNS (2 * LANES)
/* For the last rows of a block. Few rows of floats wait for memory, so they would gain nothing by it. */
#define SHORT_TILE_ROWS 4
#define HAS_SHORT_TILE (TILE_ROWS > SHORT_TILE_ROWS && TERMS_PER_WORD > 1)
/* Off a power of two, so that a tile's rows fall into different cache sets. */
#define ROW_PITCH (MAX_WORDS + 16)

typedef union {
    SUM_T words[MAX_ROWS * ROW_PITCH];
    TERM_T terms[MAX_ROWS * ROW_PITCH * TERMS_PER_WORD];
    VECTOR(TERM_T, 16) runs[MAX_ROWS * ROW_PITCH * TERMS_PER_WORD / 16];
} a_block;

typedef struct {
    sum_run runs[TILE_ROWS][2];
} register_tile;

typedef struct {
    global const B_T *first;
    long across, down;
    int columns, terms;
    global const char *ahead; /* is prefetched as a packed panel is read in place, so many bytes to a word */
    long ahead_bytes;
} b_panel;

INLINE void copy_a(a_block *block, global const A_T *a, const matrix_layout layout, int rows, int terms)
{
    for (int i = 0; i < (rows + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS; i++) {
        global const A_T *row = a + i * layout.line_stride;
        VECTOR(TERM_T, 16) *copy = block->runs + i * (ROW_PITCH * TERMS_PER_WORD / 16);
        int k = 0;
        prefetch_lines(row + 2 * layout.line_stride, CACHE_LINE_BYTES,
                       terms * sizeof(A_T) / CACHE_LINE_BYTES);
        if (layout.depth_stride == 1 && i < rows)
            for (; k + 16 <= terms; k += 16) *copy++ = read_a_terms(row + k, 1, 16);
        for (; k < terms; k += 16)
            *copy++ =
                read_a_terms(row + k * layout.depth_stride, layout.depth_stride, i < rows ? terms - k : 0);
    }
}

/* The words at the start of the panel that need no guards. */
INLINE int whole_words(const b_panel panel)
{
    if (B_IS_PACKED) return (panel.terms + TERMS_PER_WORD - 1) / TERMS_PER_WORD;
    return panel.across == 1 && panel.columns >= PANEL_COLUMNS ? panel.terms / TERMS_PER_WORD : 0;
}

INLINE sum_run panel_words(const b_panel panel, long word, int side, bool is_whole)
{
    global const B_T *b = panel.first + word * TERMS_PER_WORD * panel.down;
    if (B_IS_PACKED) return read_packed_words(b + side * LANES * TERMS_PER_WORD);
    if (is_whole) return read_b_words(b + side * LANES, 1, panel.down, LANES, TERMS_PER_WORD);
    return read_b_words(b + side * LANES * panel.across, panel.across, panel.down,
                        panel.columns - side * LANES, panel.terms - word * TERMS_PER_WORD);
}

INLINE void copy_b(sum_run *copy, const b_panel panel, int words)
{
    int w = 0;
    for (; w < whole_words(panel); w++)
        copy[2 * w] = panel_words(panel, w, 0, true), copy[2 * w + 1] = panel_words(panel, w, 1, true);
    for (int i = 2 * w; !B_IS_PACKED && i < 2 * words; i++) copy[i] = panel_words(panel, i / 2, i % 2, false);
}

/* Each of a panel's tiles asks for its share of the next panel or, in a plain B, of what lies a few lines on.
 */
INLINE void prefetch_share(b_panel *panel, global const B_T *next, int tile, int tiles)
{
    if (B_IS_PACKED && B_IN_PLACE) {
        panel->ahead_bytes = (PANEL_COLUMNS * TERMS_PER_WORD * (int)sizeof(B_T) + tiles - 1) / tiles;
        panel->ahead = (global const char *)next + tile * whole_words(*panel) * panel->ahead_bytes;
    } else if (TILE_ROWS > 1 && tiles > 1) {
        const long spacing = B_IS_PACKED ? CACHE_LINE_BYTES / sizeof(B_T) : panel->down;
        const int lines = (B_IS_PACKED ? panel->terms * PANEL_COLUMNS / spacing : panel->terms) / tiles + 1;
        prefetch_lines(next + tile * lines * spacing, spacing * sizeof(B_T), lines);
    }
}

INLINE void add_word(register_tile *sums, int rows, const SUM_T *a, sum_run b_left, sum_run b_right)
{
    UNROLLED
    for (int i = 0; i < TILE_ROWS; i++) {
        if (i >= rows) continue;
        sums->runs[i][0] = multiply_add(sums->runs[i][0], a[i * ROW_PITCH], b_left);
        sums->runs[i][1] = multiply_add(sums->runs[i][1], a[i * ROW_PITCH], b_right);
    }
}

/* Unrolling would let the compiler regroup integer sums, which takes more registers than there are. */
#if TERMS_PER_WORD == 2
#define INNER_LOOP NOT_UNROLLED
#else
#define INNER_LOOP _Pragma("unroll 4")
#endif

INLINE void multiply_tile(register_tile *tile, int rows, bool is_first, const SUM_T *a, const b_panel panel,
                          const sum_run *b_copy, int words)
{
    register_tile sums;
    UNROLLED
    for (int i = 0; i < 2 * TILE_ROWS; i++) sums.runs[i / 2][i % 2] = 0;
    long w = 0;
    if (B_IN_PLACE) {
        INNER_LOOP
        for (; w < whole_words(panel); w++) {
            if (B_IS_PACKED) prefetch_lines(panel.ahead + w * panel.ahead_bytes, 0, 1);
            add_word(&sums, rows, a + w, panel_words(panel, w, 0, true), panel_words(panel, w, 1, true));
        }
        if (!B_IS_PACKED)
            for (; w < words; w++)
                add_word(&sums, rows, a + w, panel_words(panel, w, 0, false),
                         panel_words(panel, w, 1, false));
    } else {
        INNER_LOOP
        for (; w < words; w++) add_word(&sums, rows, a + w, b_copy[2 * w], b_copy[2 * w + 1]);
    }
    if (!is_first) {
        UNROLLED
        for (int i = 0; i < 2 * TILE_ROWS; i++) sums.runs[i / 2][i % 2] += tile->runs[i / 2][i % 2];
    }
    UNROLLED
    for (int i = 0; i < 2 * TILE_ROWS; i++) tile->runs[i / 2][i % 2] = sums.runs[i / 2][i % 2];
}

/* Adds STREAM_TERMS rows of a plain B to one row of sums. Memory sets the pace: the fewer instructions
 * between loads, the more are in flight, and each load keeps to one row so that its stride is predicted. */
INLINE void stream_rows(register_tile *tiles, const SUM_T *a, global const B_T *b, long down, int panels)
{
    SUM_T words[STREAM_TERMS / TERMS_PER_WORD];
    UNROLLED
    for (int w = 0; w < STREAM_TERMS / TERMS_PER_WORD; w++) words[w] = a[w];
    NOT_UNROLLED
    for (long j = 0; j < panels; j++) {
        const b_panel panel = {b + j * PANEL_COLUMNS, 1, down};
        UNROLLED
        for (int side = 0; side < 2; side++) {
            sum_run sums = 0;
            UNROLLED
            for (int w = 0; w < STREAM_TERMS / TERMS_PER_WORD; w++)
                sums = multiply_add(sums, words[w], panel_words(panel, w, side, true));
            tiles[j].runs[0][side] += sums;
        }
    }
}

/* ab = (a + A_SHIFT)(b - B_SHIFT) + B_SHIFT a - A_SHIFT (b - B_SHIFT). The corrections are the last two
 * terms. */
#define IS_CORRECTED (TERMS_PER_WORD == 4)

INLINE void correct_rows(uint *corrections, const a_block *block, int rows, int words)
{
    for (int i = 0; B_SHIFT && i < rows; i++) {
        uint sum = 0;
        for (int k = 0; k < 4 * words; k++) sum += block->terms[4 * i * ROW_PITCH + k];
        corrections[i] += B_SHIFT * (sum - A_SHIFT * 4 * words);
    }
}

INLINE void correct_columns(sum_run corrections[2], bool is_first, const b_panel panel, const sum_run *b_copy,
                            int words)
{
    for (int side = 0; IS_CORRECTED && side < 2; side++) {
        sum_run sums = 0;
        for (int w = 0; A_SHIFT && w < words; w++)
            sums = multiply_add(sums, A_SHIFT * 0x01010101u,
                                B_IN_PLACE ? panel_words(panel, w, side, true) : b_copy[2 * w + side]);
        corrections[side] = is_first ? -sums : corrections[side] - sums;
    }
}

INLINE sum_run corrected(sum_run sums, const uint *row_correction, const sum_run *column_correction)
{
    return IS_CORRECTED ? sums + *row_correction + *column_correction : sums;
}

/* Only then do the guards take much of its time, and only then is it quick to compile once for each row. */
#if STAGE == STAGE_RAW || (STAGE == STAGE_FLOAT && defined(ACTIVATION_IDENTITY) && DST_BYTES >= 4 && !C_TERM)
#define EPILOGUE_IS_SHORT 1
#else
#define EPILOGUE_IS_SHORT 0
#endif

/* Storing each tile as it is finished lets its writes overlap the next one's arithmetic. */
INLINE void store_tile(const epilogue *ep, const register_tile *tile, int first_row, int first_column,
                       const uint *row_corrections, const sum_run column_corrections[2])
{
    const bool is_inside =
        EPILOGUE_IS_SHORT && sink_is_inside(ep, first_row + TILE_ROWS, first_column + PANEL_COLUMNS);
    NOT_UNROLLED
    for (int side = 0; side < 2; side++) {
        const epilogue_columns columns = epilogue_load_columns(ep, first_column + side * LANES);
        if (is_inside) {
            UNROLLED
            for (int i = 0; i < TILE_ROWS; i++) {
                const epilogue_row row = epilogue_load_row(ep, first_row + i, 0);
                sink_store_inside(
                    ep, &row, &columns,
                    corrected(tile->runs[i][side], row_corrections + i, column_corrections + side));
            }
            continue;
        }
        NOT_UNROLLED
        for (int i = 0; i < TILE_ROWS; i++) {
            const epilogue_row row = epilogue_load_row(ep, first_row + i, 0);
            sink_store(ep, &row, &columns,
                       corrected(tile->runs[i][side], row_corrections + i, column_corrections + side));
        }
    }
}

KERNEL multiply_on_cpu(MATMUL_ARGUMENTS)
{
    register_tile tiles[MAX_TILES];
    a_block a_copy;
    sum_run b_copy[2 * MAX_WORDS];
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const int first_row = place.row * p.block_rows, rows = min(p.block_rows, p.m - first_row);
    const int first_column = place.column * p.block_columns,
              columns = min(p.block_columns, p.n - first_column);
    const int row_tiles = (rows + TILE_ROWS - 1) / TILE_ROWS;
    const int panels = (columns + PANEL_COLUMNS - 1) / PANEL_COLUMNS;
    const reader rows_of_a = READER_OPEN(offsets);
    global const A_T *a = reader_row(&rows_of_a, first_row);
    global const B_T *b = OPERAND_B(offsets) + first_column / PANEL_COLUMNS * p.b.strip_stride;
    const long down = B_IS_PACKED ? PANEL_COLUMNS : p.b.depth_stride;
    uint row_corrections[MAX_ROWS];
    sum_run column_corrections[IS_CORRECTED ? 2 * MAX_TILES : 2];
    for (int i = 0; IS_CORRECTED && i < MAX_ROWS; i++) row_corrections[i] = 0;
    const epilogue ep = EPILOGUE_OPEN(place, offsets);

    for (int k = place.k_begin; k < place.k_end; k += p.block_depth) {
        const int terms = min(p.block_depth, place.k_end - k),
                  words = (terms + TERMS_PER_WORD - 1) / TERMS_PER_WORD;
        const bool is_first = k == place.k_begin, is_last = k + terms == place.k_end;
        copy_a(&a_copy, a + k * p.a.depth_stride, p.a, rows, terms);
        correct_rows(row_corrections, &a_copy, rows, words);
        /* A narrow block spends much of its time on A, so it fetches the next terms, or rows, as it
         * multiplies. */
        global const A_T *next_a = is_last ? a + rows * p.a.line_stride : a + k + terms;
        const int next_terms = min(p.block_depth, is_last ? p.k : place.k_end - k - terms);
        const int next_a_lines = TILE_ROWS > 1 && p.a.depth_stride == 1 && panels <= 16
                                     ? next_terms * sizeof(A_T) / CACHE_LINE_BYTES
                                     : 0;

        int j = 0;
        if (TILE_ROWS == 1 && B_IN_PLACE && !B_IS_PACKED && terms == STREAM_TERMS && p.b.line_stride == 1 &&
            !is_first && !is_last) {
            j = columns / PANEL_COLUMNS;
            stream_rows(tiles, a_copy.words, b + k * down, down, j);
        }
        for (; j < panels; j++) {
            const int column = first_column + j * PANEL_COLUMNS;
            b_panel panel = {b + j * p.b.strip_stride + k * down, p.b.line_stride, down,
                             columns - j * PANEL_COLUMNS, terms};
            if (!B_IN_PLACE) copy_b(b_copy, panel, words);
            sum_run *corrections = column_corrections + (IS_CORRECTED ? 2 * j : 0);
            correct_columns(corrections, is_first, panel, b_copy, words);
            global const B_T *next_b = !B_IS_PACKED     ? panel.first + 4 * CACHE_LINE_BYTES / sizeof(B_T)
                                       : j + 1 < panels ? panel.first + p.b.strip_stride
                                                        : b + (k + terms) * down;

            for (int i = 0; i < row_tiles; i++) {
                const int row = i * TILE_ROWS;
                prefetch_share(&panel, next_b, i, row_tiles);
                for (int line = j; line < next_a_lines; line += panels)
                    prefetch_lines(next_a + row * p.a.line_stride + line * (CACHE_LINE_BYTES / sizeof(A_T)),
                                   p.a.line_stride * sizeof(A_T), TILE_ROWS);
                if (is_last)
                    prefetch_lines(sink_address(&ep, first_row + row, column + 2 * PANEL_COLUMNS),
                                   ep.e.dst_row_stride * sizeof(DST_T), TILE_ROWS);
                /* With one range of K, a single tile serves them all and stays in the first-level cache. */
                register_tile *tile = is_first && is_last ? tiles : tiles + j * row_tiles + i;
                const SUM_T *a_words = a_copy.words + row * ROW_PITCH;
                if (HAS_SHORT_TILE && rows - row <= SHORT_TILE_ROWS)
                    multiply_tile(tile, SHORT_TILE_ROWS, is_first, a_words, panel, b_copy, words);
                else
                    multiply_tile(tile, TILE_ROWS, is_first, a_words, panel, b_copy, words);
                if (is_last)
                    store_tile(&ep, tile, first_row + row, column, row_corrections + row, corrections);
            }
        }
    }
}
