/* Fills cpu_gemm.cl's copy of A through im2col, in one of two ways. Each fills whole tiles and whole
 * vectors, with zeros for the elements past `end`.
 *
 * Compile time: those of im2col_lanes.cl and cache_blocks.cl; READS_ACROSS, where no elements are contiguous
 *               along K. */
#pragma once

#include "cpu/cache_blocks.cl"
#include "operand/im2col.cl"
#if READS_ACROSS
#include "cpu/im2col_lanes.cl"
#endif

#define VECTOR_K (LANES * K_PER_WORD)

/* It tells words.cl the type. */
#define OF_A ((operand){true})

INLINE acc_vec padding_words(const im2col_view *a)
{
    acc_vec words = 0;
    UNROLLED
    for (int t = 0; t < K_PER_WORD; t++)
        words = with_element(words, t, WIDEN(A_T, ACC_T, 1, im2col_padding(a)));
    return words;
}

#if READS_ACROSS
/* Which bits of each word are no padding. That repeats with the window, so it is found once. */
#define MOST_TAPS 49
typedef struct {
    int_vec of[MOST_TAPS];
} word_masks;

INLINE void find_masks(word_masks *masks, const im2col_lanes *lanes, const im2col_view *a, int k, int words)
{
    const bool is_inside =
        all(lanes_hold(lanes, a, a->deltas[0]) & lanes_hold(lanes, a, a->deltas[a->size_k - 1]));
    NOT_UNROLLED
    for (int w = 0; w < min(words, a->layout.period); w++) {
        masks->of[w] = -1;
        if (is_inside) continue;
#if K_PER_WORD == 1
        masks->of[w] = lanes_hold(lanes, a, a->deltas[k + w]);
#else
        acc_vec mask = 0;
        UNROLLED
        for (int t = 0; t < K_PER_WORD; t++)
            mask = with_element(mask, t, as_uints(lanes_hold(lanes, a, a->deltas[k + w * K_PER_WORD + t])));
        masks->of[w] = as_ints(mask);
#endif
    }
}

INLINE acc_vec read_spaced_word(global const A_T *stretch, global const im2col_delta *deltas, long spacing)
{
    acc_vec words = 0;
    UNROLLED
    for (int t = 0; t < K_PER_WORD; t++)
        words = with_element(words, t, read_stretch(stretch + deltas[t].offset, spacing));
    return words;
}

/* As read_vectors(), but a word's elements are joined before its stretches are. */
INLINE acc_vec read_word_vectors(const im2col_lanes *lanes, const im2col_view *a,
                                 global const im2col_delta *deltas, bool is_plain)
{
    if (is_plain) return read_spaced_word(a->first + lanes->stretches[0].offset, deltas, 1);
    acc_vec words = 0;
    NOT_UNROLLED
    for (int s = 0; s < lanes->stretch_count; s++) {
        global const A_T *stretch = a->first + lanes->stretches[s].offset;
        words = with_stretch(words, lanes, s,
                             lanes->spacing == 1 ? read_spaced_word(stretch, deltas, 1)
                                                 : read_spaced_word(stretch, deltas, 2));
    }
    return words;
}

/* Reads up to `count` words by whole vectors, and gives how many it could. `phase` is the first one's
 * mask. */
INLINE int read_masked_words(acc_vec *square, const im2col_lanes *lanes, const im2col_view *a,
                             const word_masks *masks, int phase, int k, int count, bool is_plain)
{
    global const im2col_delta *deltas = a->deltas + k;
    NOT_UNROLLED
    for (int i = 0; i < count; i++, phase = phase + 1 < a->layout.period ? phase + 1 : 0) {
        UNROLLED
        for (int t = 0; t < K_PER_WORD; t++)
            if (!reads_vectors(lanes, deltas[t].offset)) return i;
        prefetch_vectors(lanes, a, deltas->offset);
        const acc_vec words = read_word_vectors(lanes, a, deltas, is_plain);
        deltas += K_PER_WORD;
#if K_PER_WORD == 1
        square[i] = with_padding(a, words, masks->of[phase]);
#else
        const acc_vec mask = as_uints(masks->of[phase]);
        square[i] = shifted(OF_A, (words & mask) | (padding_words(a) & ~mask));
#endif
    }
    return count;
}

INLINE acc_vec read_any_word(const im2col_lanes *lanes, const im2col_view *a, int k, int end)
{
    acc_vec words = 0;
    NOT_UNROLLED
    for (int t = 0; t < min(K_PER_WORD, end - k); t++)
        words = with_element(words, t, im2col_lanes_read(lanes, a, a->deltas[k + t]));
    return shifted(OF_A, words);
}

/* With nothing contiguous along K, vectors are read across the rows, and squares of them are transposed. */
INLINE void copy_im2col(const a_copy copy, const im2col_view *a, int first_row, int rows, int k, int end)
{
    const int masked_words = a->layout.period <= MOST_TAPS ? (end - k) / K_PER_WORD : 0;
    rows = (rows + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
    NOT_UNROLLED
    for (int row = 0; row < rows; row += LANES) {
        im2col_lanes lanes;
        word_masks masks;
        im2col_lanes_open(&lanes, a, first_row + row);
        find_masks(&masks, &lanes, a, k, masked_words);
        local acc_vec *starts[LANES];
        for (int i = 0; i < LANES; i++) starts[i] = row_of(copy, row + i);
        NOT_UNROLLED
        for (int first = k, w = 0; first < end; first += VECTOR_K, w += LANES) {
            const int phase = (uint)w % a->layout.period, count = clamp(masked_words - w, 0, LANES);
            acc_vec square[LANES];
            int done = is_one_vector(&lanes)
                           ? read_masked_words(square, &lanes, a, &masks, phase, first, count, true)
                           : read_masked_words(square, &lanes, a, &masks, phase, first, count, false);
            NOT_UNROLLED
            for (; done < LANES; done++)
                square[done] = read_any_word(&lanes, a, first + done * K_PER_WORD, end);
            transpose(square);
            UNROLLED
            for (int i = 0; i < LANES; i++)
                if (row + i < rows) *vector_of(starts[i], w) = square[i];
        }
    }
}

#else
/* As an element lies in a word. */
#if K_PER_WORD == 1
#define ELEMENT_T ACC_T
#elif K_PER_WORD == 2
#define ELEMENT_T short
#else
#define ELEMENT_T uchar
#endif

/* Some rows of a tile. */
typedef struct {
    window_corner corners[TILE_ROWS];
    int places[TILE_ROWS], count; /* in a step of the copy */
} tile_rows;

/* The elements that one vector of each row takes from one segment. A whole vector is read for them, whose
 * later elements the next piece replaces. */
typedef struct {
    local acc_vec *vecs;
    im2col_delta delta; /* whose offset is that of the whole vector */
    int first, end;     /* within the vector */
} piece;

INLINE void copy_plain_piece(const piece of, const im2col_view *a, const long offsets[TILE_ROWS])
{
    global const A_T *x = a->first + of.delta.offset;
    if (of.first == 0) {
        UNROLLED
        for (int i = 0; i < TILE_ROWS; i++)
            of.vecs[i * STEP_VECTORS] = adjacent_words(OF_A, (global const char *)(x + offsets[i]));
        return;
    }
    UNROLLED
    for (int i = 0; i < TILE_ROWS; i++)
        of.vecs[i * STEP_VECTORS] = joined(of.vecs[i * STEP_VECTORS], of.first,
                                           adjacent_words(OF_A, (global const char *)(x + offsets[i])));
}

INLINE void copy_checked_piece(const piece of, const im2col_view *a, const tile_rows *rows)
{
    NOT_UNROLLED
    for (int i = 0; i < rows->count; i++) {
        local acc_vec *vec = of.vecs + rows->places[i];
        const long offset = rows->corners[i].offset + of.delta.offset;
        if (!im2col_is_inside(a, rows->corners[i], of.delta)) {
            *vec = joined(*vec, of.first, shifted(OF_A, padding_words(a)));
        } else if ((ulong)offset < max(a->extent - VECTOR_K + 1, 0L)) {
            *vec = joined(*vec, of.first, adjacent_words(OF_A, (global const char *)(a->first + offset)));
        } else {
            NOT_UNROLLED
            for (int j = of.first; j < of.end; j++)
                ((local ELEMENT_T *)vec)[j] = WIDEN(A_T, ELEMENT_T, 1, a->first[offset + j]) + A_SHIFT;
        }
    }
}

/* Fills all rows from `offsets` or, without those, the `checked` ones. */
INLINE void copy_pieces(local acc_vec *tile, const im2col_view *a, int first_k, int end, const long *offsets,
                        const tile_rows *checked)
{
    const int segment = offsets ? a->layout.long_contiguous_k : a->layout.contiguous_k;
    NOT_UNROLLED
    for (int k = first_k, left = k ? segment - (uint)k % segment : segment; k < end;) {
        const uint done = k - first_k;
        const int first = done % VECTOR_K, count = min(min(left, end - k), VECTOR_K - first);
        piece next = {vector_of(tile, done / K_PER_WORD), a->deltas[k], first, first + count};
        next.delta.offset -= first;
        if (offsets)
            copy_plain_piece(next, a, offsets);
        else
            copy_checked_piece(next, a, checked);
        k += count, left = left > count ? left - count : segment;
    }
}

/* A window is plain if it has no padding, and a vector can be read around each of its elements. The other
 * rows first read the lowest place that a plain one can have, and are then filled again. */
INLINE void copy_im2col(const a_copy copy, const im2col_view *a, int first_row, int rows, int k, int end)
{
    const im2col_delta last = a->deltas[a->size_k - 1];
    NOT_UNROLLED
    for (int row = 0; row < rows; row += TILE_ROWS) {
        local acc_vec *tile = rows_from(copy, row).vecs;
        long offsets[TILE_ROWS];
        tile_rows checked;
        im2col_corners(a, first_row + row, TILE_ROWS, checked.corners);
        checked.count = 0;
        NOT_UNROLLED
        for (int i = 0; i < TILE_ROWS; i++) {
            const window_corner corner = checked.corners[i];
            const bool is_plain = im2col_is_inside(a, corner, (im2col_delta){0}) &
                                  im2col_is_inside(a, corner, last) & corner.offset >= VECTOR_K &
                                  corner.offset + last.offset + VECTOR_K <= a->extent;
            offsets[i] = is_plain ? corner.offset : VECTOR_K;
            if (!is_plain)
                checked.corners[checked.count] = corner, checked.places[checked.count++] = i * STEP_VECTORS;
        }
        if (checked.count < TILE_ROWS) copy_pieces(tile, a, k, end, offsets, 0);
        if (checked.count) copy_pieces(tile, a, k, end, 0, &checked);
        local acc_vec *const ends = vector_of(tile, (end - k) / K_PER_WORD);
        UNROLLED
        for (int i = 0; i < TILE_ROWS; i++)
            if ((end - k) % VECTOR_K)
                ends[i * STEP_VECTORS] = first_elements(OF_A, ends[i * STEP_VECTORS], (end - k) % VECTOR_K);
    }
}
#endif
