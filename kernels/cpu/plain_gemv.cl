/* GEMV: one row of A times a plain B, which cpu_gemm.cl reads where it lies, in the order that suits memory.
 * Each function adds to `acc`, a vector for every LANES columns. `words` are whole steps. */
#pragma once

#include "cpu/cache_blocks.cl"

/* The rows or columns of B that are read side by side. The prefetcher follows only so many. */
#define STREAMED_ROWS 8
#define STREAMED_COLUMNS (LANES < 8 ? LANES : 8)

/* For a row-major B. The fewer instructions between loads, the more are in flight, and each load keeps to one
 * row so that its stride is predicted. */
INLINE void add_rows(local acc_vec *acc, local const ACC_T *a, const operand b, int panels, int words)
{
    for (int first = 0; first < words; first += STREAMED_ROWS / K_PER_WORD) {
        ACC_T factors[STREAMED_ROWS / K_PER_WORD];
        UNROLLED
        for (int w = 0; w < STREAMED_ROWS / K_PER_WORD; w++) factors[w] = a[first + w];
        operand rows = part_from(b, 0, first * K_PER_WORD);
        NOT_UNROLLED
        for (long vec = 0; vec < 2 * panels; vec++, rows.first += LANES * sizeof(B_T)) {
            acc_vec total = 0;
            UNROLLED
            for (int w = 0; w < STREAMED_ROWS / K_PER_WORD; w++)
                total = multiply_add(total, (acc_vec)factors[w], words_across(rows, w));
            acc[vec] += total;
        }
    }
}

/* For a column-major B. Each lane sums its share of a column, and the shares are added at the end. */
INLINE void add_columns(local acc_vec *acc, local const acc_vec *a, const operand b, int columns, int words)
{
    for (int first = 0; first < columns; first += LANES) {
        acc_vec partials[LANES] = {0};
        NOT_UNROLLED
        for (int done = 0; done < min(LANES, columns - first); done += STREAMED_COLUMNS) {
            global const char *sources[STREAMED_COLUMNS];
            acc_vec totals[STREAMED_COLUMNS] = {0};
            UNROLLED
            for (int i = 0; i < STREAMED_COLUMNS; i++)
                sources[i] = address_in(b, min(first + done + i, columns - 1), 0);
            NOT_UNROLLED
            for (long vec = 0; vec < words / LANES; vec++) {
                UNROLLED
                for (int i = 0; i < STREAMED_COLUMNS; i++)
                    totals[i] = multiply_add(
                        totals[i], a[vec],
                        adjacent_words(b, sources[i] + vec * (LANES * K_PER_WORD * sizeof(B_T))));
            }
            UNROLLED
            for (int i = 0; i < STREAMED_COLUMNS; i++) partials[done + i] = totals[i];
        }
        transpose(partials);
        UNROLLED
        for (int i = 1; i < LANES; i++) partials[0] += partials[i];
        acc[first / LANES] += partials[0];
    }
}

/* Gives the number of panels that it could take. */
INLINE int add_gemv(local acc_vec *acc, bool is_first, const a_copy a, const operand b, int columns,
                    int words)
{
    if (words * K_PER_WORD > b.size_k || words % STEP_WORDS || (b.mn_stride != 1 && b.k_stride != 1))
        return 0;
    const int panels = (columns + (b.k_stride == 1 ? PANEL_COLUMNS - 1 : 0)) / PANEL_COLUMNS;
    for (int vec = 0; is_first && vec < 2 * panels; vec++) acc[vec] = 0;
    if (b.k_stride == 1)
        add_columns(acc, a.vecs, b, columns, words);
    else
        add_rows(acc, (local const ACC_T *)a.vecs, b, panels, words);
    return panels;
}
