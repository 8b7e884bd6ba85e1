/* The copies of A and B that cpu_gemm.cl multiplies, as words.
 *
 * A's copy is tile by tile, in each tile step by step along K, and in each step row by row. So a tile reads
 * it in order, at constant offsets, however deep it is. B's copy is one panel, word by word.
 *
 * Compile time: those of words.cl; TILE_ROWS, STEP_WORDS; B_IS_PACKED, B_IN_PLACE;
 *               B_IS_QUANTIZED, with those of weights.cl and WORDS_SHARE_BLOCKS. */

#define PANEL_COLUMNS (2 * LANES)
/* A tile's sums lie row by row. */
#define TILE_RUNS (2 * TILE_ROWS)
#define STEP_RUNS (STEP_WORDS / LANES)
#define STEP_TERMS (STEP_WORDS * TERMS_PER_WORD)

STATIC_ASSERT(STEP_WORDS % LANES == 0, a_step_is_whole_vectors);

typedef struct {
    local sum_run *runs;
    int depth_words; /* whole steps */
} a_copy;

INLINE local sum_run *row_of(const a_copy copy, uint row)
{
    return copy.runs + row / TILE_ROWS * TILE_ROWS * (uint)(copy.depth_words / LANES) +
           row % TILE_ROWS * STEP_RUNS;
}

/* The vector that holds a word of the row at `start`. */
INLINE local sum_run *run_of(local sum_run *start, ulong word)
{
    return start + word / STEP_WORDS * (TILE_ROWS * STEP_RUNS) + word / LANES % STEP_RUNS;
}

/* The words that can be read as whole vectors along K. */
INLINE int words_readable_along(const operand x, int words)
{
    return x.term_stride == 1 ? min(words, x.terms / TERMS_PER_WORD) / LANES * LANES : 0;
}

/* Copies the last, partial vector of each row by reading on into the next rows, as far as those exist. Gives
 * the number of rows that it could take. */
INLINE int copy_ends_of_rows(const a_copy copy, const operand a, int rows, int word)
{
    const int terms = a.terms - word * TERMS_PER_WORD, excess = LANES * TERMS_PER_WORD - terms;
    if (a.term_stride != 1 || a.line_stride <= 0 || terms <= 0) return 0;
    const int last_rows = excess > 0 ? (uint)(excess - 1) / (uint)min(a.line_stride, (long)excess) + 1 : 0;
    rows = clamp(a.lines - last_rows, 0, rows);
    NOT_UNROLLED
    for (int row = 0; row < rows; row++)
        *run_of(row_of(copy, row), word) =
            first_terms(a, adjacent_words(a, address_in(a, row, word * TERMS_PER_WORD)), terms);
    return rows;
}

/* Fills whole tiles and whole vectors. */
INLINE void copy_a(const a_copy copy, const operand a, int rows, int words)
{
    const int padded_rows = (rows + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
    const int along = words_readable_along(a, words);
    NOT_UNROLLED
    for (int row = 0; along && row < padded_rows; row++) {
        global const char *line = address_in(a, min(row, rows - 1), 0);
        local sum_run *start = row_of(copy, row);
        NOT_UNROLLED
        for (long w = 0; w < along; w += LANES)
            *run_of(start, w) = adjacent_words(a, line + w * TERMS_PER_WORD * sizeof(A_T));
    }
    for (int w = along; w < words; w += LANES) {
        for (int row = copy_ends_of_rows(copy, a, rows, w); row < padded_rows; row += LANES) {
            const operand part = part_from(a, row, w * TERMS_PER_WORD);
            const int across = row < rows ? min(words_readable_across(part, LANES), LANES) : 0;
            sum_run square[LANES];
            NOT_UNROLLED
            for (int i = 0; i < across; i++) square[i] = words_across(part, i);
            NOT_UNROLLED
            for (int i = across; i < LANES; i++)
                square[i] = i < words_in(part.terms) ? gather_words(part, i) : shifted(a, 0);
            transpose(square);
            NOT_UNROLLED
            for (int i = 0; i < min(LANES, padded_rows - row); i++)
                *run_of(row_of(copy, row + i), w) = square[i];
        }
    }
}

INLINE sum_run packed_words(const operand panel, long word, int side)
{
    return adjacent_words(panel, panel.first + (2 * word + side) * (LANES * TERMS_PER_WORD * sizeof(B_T)));
}

typedef struct {
    operand in_place;
    local sum_run *copy;
    int words;
} b_panel;

INLINE sum_run panel_words(const b_panel panel, long word, int side)
{
    return B_IN_PLACE ? packed_words(panel.in_place, word, side) : panel.copy[2 * word + side];
}

INLINE b_panel panel_after(b_panel panel, int words)
{
    panel.in_place.first += words * (PANEL_COLUMNS * TERMS_PER_WORD * sizeof(B_T));
    panel.copy += 2 * words;
    return panel;
}

INLINE void copy_packed_b(local sum_run *copy, const operand panel, int words)
{
    NOT_UNROLLED
    for (int i = 0; i < 2 * words; i++) copy[i] = packed_words(panel, 0, i);
}

/* A side with no columns is left as it is. */
INLINE void copy_plain_b(local sum_run *copy, const operand panel, int words)
{
    const int across = min(words_readable_across(panel, PANEL_COLUMNS), words),
              along = across ? 0 : words_readable_along(panel, words);
    NOT_UNROLLED
    for (int w = 0; w < across; w++)
        copy[2 * w] = words_across(panel, w), copy[2 * w + 1] = words_across(part_from(panel, LANES, 0), w);
    NOT_UNROLLED
    for (int side = 0; side < 2 && side * LANES < panel.lines; side++) {
        const operand part = part_from(panel, side * LANES, 0);
        for (int w = 0; w < along; w += LANES) {
            sum_run square[LANES];
            global const char *line = address_in(part, 0, w * TERMS_PER_WORD);
            UNROLLED
            for (int i = 0; i < LANES; i++) {
                square[i] = adjacent_words(part, line);
                line += i + 1 < part.lines ? part.line_stride * sizeof(B_T) : 0;
            }
            transpose(square);
            UNROLLED
            for (int i = 0; i < LANES; i++) copy[2 * (w + i) + side] = square[i];
        }
        NOT_UNROLLED
        for (int w = across + along; w < words; w++) copy[2 * w + side] = gather_words(part, w);
    }
}

#if B_IS_QUANTIZED
/* Dequantizes the terms from `k` on, in whole words of codes. */
INLINE void decode_b(local sum_run *copy, const packed_weights w, const operand whole, uint column, uint k,
                     int terms)
{
    NOT_UNROLLED
    for (uint first = k; first < k + terms; first += WORD_TERMS) {
        UNROLLED
        for (int side = 0; side < 2; side++) {
            const uint across = column + side * LANES;
            const code_run codes = read_words(w.data, w.layout, first / WORD_TERMS, across);
            weight_blocks blocks;
#if WORDS_SHARE_BLOCKS
            UNROLLED
#else
            NOT_UNROLLED
#endif
            for (int t = 0; t < WORD_TERMS; t++) {
                if (t == 0 || !WORDS_SHARE_BLOCKS)
                    blocks = blocks_at(w.data, w.layout, whole.terms, whole.lines, first + t, across);
                copy[2 * (first - k + t) + side] =
                    CONVERT(SUM_T, LANES)(term_weights(codes, t, blocks, w.book));
            }
        }
    }
}

/* They take so few cache lines that one burst will do. */
INLINE void prefetch_weights(const packed_weights w, uint column, uint k, int terms)
{
    const word_cursor at = find_words(w.data, w.layout, k / WORD_TERMS, column / WEIGHT_PANEL * WEIGHT_PANEL);
    const int lines_per_bit = terms * WEIGHT_PANEL / (8 * CACHE_LINE_BYTES);
    prefetch_lines(at.low, CACHE_LINE_BYTES, LOW_BITS * lines_per_bit);
    prefetch_lines(at.high, CACHE_LINE_BYTES, HIGH_BITS * lines_per_bit);
    if (WORDS_SHARE_BLOCKS)
        prefetch_lines(w.data + record_offset(w.layout, k / w.layout.block_k, column), CACHE_LINE_BYTES,
                       (terms / w.layout.block_k + 1) * RECORD_BYTES / CACHE_LINE_BYTES + 1);
}
#endif
