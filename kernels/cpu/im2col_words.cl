/* Fills cpu_gemm.cl's copy of A through im2col, in one of three ways. Each fills whole tiles and whole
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
#define STAGED_K 256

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
/* Where no vector of elements crosses from one pixel to another. */
INLINE void copy_whole_vectors(const a_copy copy, const im2col_view *a, int row, const window_corner *corners,
                               int k, int end)
{
    const acc_vec padding = padding_words(a);
    NOT_UNROLLED
    for (int w = 0; k < end; k += VECTOR_K, w += LANES) {
        const im2col_delta delta = a->deltas[k];
        local acc_vec *vecs = vector_of(row_of(copy, row), w);
        UNROLLED
        for (int i = 0; i < TILE_ROWS; i++)
            vecs[i * STEP_VECTORS] =
                im2col_is_inside(a, corners[i], delta)
                    ? adjacent_words(OF_A, (global const char *)im2col_address(a, corners[i], delta))
                    : shifted(OF_A, padding);
    }
}

/* As an element lies in a word. */
#if K_PER_WORD == 1
#define STAGED_T ACC_T
#elif K_PER_WORD == 2
#define STAGED_T short
#else
#define STAGED_T uchar
#endif
typedef VECTOR(STAGED_T, 16) staged_vec;
#define STAGED(type, p) (((struct __attribute__((packed)) { type vec; } *)(p))->vec)
DEFINE_GATHER(gather_staged, A_T, 16)

/* Writes a row's elements side by side, and up to 15 more. A window without padding is contiguous for
 * longer. */
INLINE void stage_elements(STAGED_T *staged, const im2col_view *a, const window_corner corner, int k, int end)
{
    const bool is_inside =
        im2col_is_inside(a, corner, a->deltas[0]) & im2col_is_inside(a, corner, a->deltas[a->size_k - 1]);
    const int segment = is_inside ? a->layout.long_contiguous_k : a->layout.contiguous_k;
    NOT_UNROLLED
    for (int count = k ? segment - (uint)k % segment : segment; k < end;
         staged += count, k += count, count = segment) {
        const im2col_delta delta = a->deltas[k];
        const long offset = corner.offset + delta.offset;
        const bool holds = is_inside || im2col_is_inside(a, corner, delta);
        count = min(count, end - k);
        NOT_UNROLLED
        for (int i = 0; i < count; i += 16) {
            const VECTOR(A_T, 16) elements =
                holds ? gather_staged(a->first + offset + i, 1, min(a->extent - offset - i, 16L))
                      : (VECTOR(A_T, 16))im2col_padding(a);
            STAGED(staged_vec, staged + i) = WIDEN(A_T, STAGED_T, 16, elements);
        }
    }
}

/* For segments of any length. A whole tile is staged before any is read, so that the stores have landed. */
INLINE void copy_short_vectors(const a_copy copy, const im2col_view *a, int row, const window_corner *corners,
                               int k, int end)
{
    STAGED_T staged[TILE_ROWS][STAGED_K + VECTOR_K + 16];
    NOT_UNROLLED
    for (int w = 0; k < end; k += STAGED_K, w += STAGED_K / K_PER_WORD) {
        const int size_k = min(STAGED_K, end - k);
        NOT_UNROLLED
        for (int i = 0; i < TILE_ROWS; i++) {
            stage_elements(staged[i], a, corners[i], k, k + size_k);
            UNROLLED
            for (int j = 0; j < VECTOR_K; j += 16) STAGED(staged_vec, staged[i] + size_k + j) = 0;
        }
        NOT_UNROLLED
        for (int j = 0; j < size_k; j += VECTOR_K) {
            local acc_vec *vecs = vector_of(row_of(copy, row), w + j / K_PER_WORD);
            UNROLLED
            for (int i = 0; i < TILE_ROWS; i++)
                vecs[i * STEP_VECTORS] = shifted(OF_A, STAGED(acc_vec, staged[i] + j));
        }
    }
}

INLINE void copy_im2col(const a_copy copy, const im2col_view *a, int first_row, int rows, int k, int end)
{
    NOT_UNROLLED
    for (int row = 0; row < rows; row += TILE_ROWS) {
        window_corner corners[TILE_ROWS];
        im2col_corners(a, first_row + row, TILE_ROWS, corners);
        if ((a->layout.contiguous_k | k | end) % VECTOR_K == 0)
            copy_whole_vectors(copy, a, row, corners, k, end);
        else
            copy_short_vectors(copy, a, row, corners, k, end);
    }
}
#endif
