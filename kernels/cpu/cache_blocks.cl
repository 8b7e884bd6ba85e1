/* The copies of A and B that cpu_gemm.cl multiplies, as words.
 *
 * A's copy is tile by tile, in each tile step by step along K, and in each step row by row. So a tile reads
 * it in order, at constant offsets, however deep it is. B's copy is one panel, word by word.
 *
 * Compile time: those of words.cl; TILE_ROWS, STEP_WORDS; B_IS_PACKED, B_IN_PLACE; B_IS_QUANTIZED, with those
 *               of weights.cl and WORDS_SHARE_BLOCKS. */
#pragma once

#include "common/prefetch.cl"
#include "common/transpose.cl"
#include "cpu/words.cl"
#if B_IS_QUANTIZED
#include "operand/weight_product.cl"
#endif

#define PANEL_COLUMNS (2 * LANES)
/* A tile's accumulators lie row by row. */
#define TILE_VECTORS (2 * TILE_ROWS)
#define STEP_VECTORS (STEP_WORDS / LANES)
#define STEP_K (STEP_WORDS * K_PER_WORD)

STATIC_ASSERT(STEP_WORDS % LANES == 0, a_step_is_whole_vectors);

typedef struct {
    local acc_vec *vecs;
    int k_words; /* whole steps */
} a_copy;

/* `row` is the first of a tile. */
INLINE a_copy rows_from(a_copy copy, uint row)
{
    copy.vecs += row * ((uint)copy.k_words / LANES);
    return copy;
}

INLINE local acc_vec *row_of(const a_copy copy, uint row)
{
    return rows_from(copy, row - row % TILE_ROWS).vecs + row % TILE_ROWS * STEP_VECTORS;
}

/* The vector that holds a word of the row at `start`. */
INLINE local acc_vec *vector_of(local acc_vec *start, ulong word)
{
    return start + word / STEP_WORDS * (TILE_ROWS * STEP_VECTORS) + word / LANES % STEP_VECTORS;
}

/* The words that can be read as whole vectors along K. */
INLINE int words_readable_along(const operand x, int words)
{
    return x.k_stride == 1 ? min(words, x.size_k / K_PER_WORD) / LANES * LANES : 0;
}

/* Copies the last, partial vector of each row by reading on into the next rows, as far as those exist. Gives
 * the number of rows that it could take. */
INLINE int copy_ends_of_rows(const a_copy copy, const operand a, int rows, int word)
{
    const int size_k = a.size_k - word * K_PER_WORD, excess = LANES * K_PER_WORD - size_k;
    if (a.k_stride != 1 || a.mn_stride <= 0 || size_k <= 0) return 0;
    const int last_rows = excess > 0 ? (uint)(excess - 1) / (uint)min(a.mn_stride, (long)excess) + 1 : 0;
    rows = clamp(a.size_mn - last_rows, 0, rows);
    NOT_UNROLLED
    for (int row = 0; row < rows; row += TILE_ROWS) {
        local acc_vec *vecs = vector_of(rows_from(copy, row).vecs, word);
        NOT_UNROLLED
        for (long i = 0; i < min(TILE_ROWS, rows - row); i++)
            vecs[i * STEP_VECTORS] =
                first_elements(a, adjacent_words(a, address_in(a, row + i, word * K_PER_WORD)), size_k);
    }
    return rows;
}

/* Fills whole tiles and whole vectors. */
INLINE void copy_a(const a_copy copy, const operand a, int rows, int words)
{
    const int padded_rows = (rows + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
    const int along = words_readable_along(a, words);
    NOT_UNROLLED
    for (int row = 0; along && row < padded_rows; row++) {
        global const char *src = address_in(a, min(row, rows - 1), 0);
        local acc_vec *start = row_of(copy, row);
        NOT_UNROLLED
        for (long w = 0; w < along; w += LANES)
            *vector_of(start, w) = adjacent_words(a, src + w * K_PER_WORD * sizeof(A_T));
    }
    for (int w = along; w < words; w += LANES) {
        for (int row = copy_ends_of_rows(copy, a, rows, w); row < padded_rows; row += LANES) {
            const operand part = part_from(a, row, w * K_PER_WORD);
            const int across = row < rows ? min(words_readable_across(part, LANES), LANES) : 0;
            acc_vec square[LANES];
            NOT_UNROLLED
            for (int i = 0; i < across; i++) square[i] = words_across(part, i);
            NOT_UNROLLED
            for (int i = across; i < LANES; i++)
                square[i] = i < words_in(part.size_k) ? gather_words(part, i) : shifted(a, 0);
            transpose(square);
            NOT_UNROLLED
            for (int i = 0; i < min(LANES, padded_rows - row); i++)
                *vector_of(row_of(copy, row + i), w) = square[i];
        }
    }
}

INLINE acc_vec packed_words(const operand panel, long word, int side)
{
    return adjacent_words(panel, panel.first + (2 * word + side) * (LANES * K_PER_WORD * sizeof(B_T)));
}

typedef struct {
    operand in_place;
    local acc_vec *copy;
    int words;
    bool has_tiny; /* or A's copy has; see bf16_pairs.cl */
} b_panel;

INLINE acc_vec panel_words(const b_panel panel, long word, int side)
{
    return B_IN_PLACE ? packed_words(panel.in_place, word, side) : panel.copy[2 * word + side];
}

INLINE b_panel panel_after(b_panel panel, int words)
{
    panel.in_place.first += words * (PANEL_COLUMNS * K_PER_WORD * sizeof(B_T));
    panel.copy += 2 * words;
    return panel;
}

/* A side with no columns is left as it is. */
INLINE void copy_plain_b(local acc_vec *copy, const operand panel, int words)
{
    const int across = min(words_readable_across(panel, PANEL_COLUMNS), words),
              along = across ? 0 : words_readable_along(panel, words);
    NOT_UNROLLED
    for (int w = 0; w < across; w++)
        copy[2 * w] = words_across(panel, w), copy[2 * w + 1] = words_across(part_from(panel, LANES, 0), w);
    NOT_UNROLLED
    for (int side = 0; side < 2 && side * LANES < panel.size_mn; side++) {
        const operand part = part_from(panel, side * LANES, 0);
        for (int w = 0; w < along; w += LANES) {
            acc_vec square[LANES];
            global const char *src = address_in(part, 0, w * K_PER_WORD);
            UNROLLED
            for (int i = 0; i < LANES; i++) {
                square[i] = adjacent_words(part, src);
                src += i + 1 < part.size_mn ? part.mn_stride * sizeof(B_T) : 0;
            }
            transpose(square);
            UNROLLED
            for (int i = 0; i < LANES; i++) copy[2 * (w + i) + side] = square[i];
        }
        NOT_UNROLLED
        for (int w = across + along; w < words; w++) copy[2 * w + side] = gather_words(part, w);
    }
}

INLINE void copy_packed_b(local acc_vec *copy, operand panel, int words)
{
#if PAIRS_BF16
    /* Its panels hold no pairs, since other kernels read them too. */
    panel.mn_stride = 1, panel.size_mn = PANEL_COLUMNS;
    copy_plain_b(copy, panel, words);
#else
    NOT_UNROLLED
    for (int i = 0; i < 2 * words; i++) copy[i] = packed_words(panel, 0, i);
#endif
}

#if B_IS_QUANTIZED
/* Dequantizes the weights from `k` on, in whole words of codes. */
INLINE void decode_b(local acc_vec *copy, const packed_weights w, const operand whole, uint column, uint k,
                     int size_k)
{
    NOT_UNROLLED
    for (uint first = k; first < k + size_k; first += PACK_FACTOR) {
        UNROLLED
        for (int side = 0; side < 2; side++) {
            const uint across = column + side * LANES;
            const code_vec codes = read_words(w.data, w.layout, first / PACK_FACTOR, across);
            group_scales group;
#if WORDS_SHARE_BLOCKS
            UNROLLED
#else
            NOT_UNROLLED
#endif
            for (int t = 0; t < PACK_FACTOR; t++) {
                if (t == 0 || !WORDS_SHARE_BLOCKS)
                    group = scales_at(w.data, w.layout, whole.size_k, whole.size_mn, first + t, across);
                copy[2 * (first - k + t) + side] =
                    CONVERT(ACC_T, LANES)(dequantize_code(codes, t, group, w.book));
            }
        }
    }
}

/* They take so few cache lines that one burst will do. */
INLINE void prefetch_weights(const packed_weights w, uint column, uint k, int size_k)
{
    const word_cursor at =
        find_words(w.data, w.layout, k / PACK_FACTOR, column / WEIGHT_PANEL * WEIGHT_PANEL);
    const int lines_per_bit = size_k * WEIGHT_PANEL / (8 * CACHE_LINE_BYTES);
    prefetch_lines(at.low, CACHE_LINE_BYTES, LOW_BITS * lines_per_bit);
    prefetch_lines(at.high, CACHE_LINE_BYTES, HIGH_BITS * lines_per_bit);
    if (WORDS_SHARE_BLOCKS)
        prefetch_scales(find_scales(w.data, w.layout, k / w.layout.block_k, column), 0,
                        size_k / w.layout.block_k + 2);
}
#endif
