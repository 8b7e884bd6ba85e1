/* One row of A times a plain B, which cpu_gemm.cl reads where it lies, in the order that suits memory. Each
 * function adds to `sums`, a vector for every LANES columns. `words` are whole steps. */

/* The rows or columns of B that are read side by side. The prefetcher follows only so many. */
#define STREAMED_ROWS 8
#define STREAMED_COLUMNS (LANES < 8 ? LANES : 8)

/* For a row-major B. The fewer instructions between loads, the more are in flight, and each load keeps to one
 * row so that its stride is predicted. */
INLINE void add_rows(local sum_run *sums, local const SUM_T *a, const operand b, int panels, int words)
{
    for (int first = 0; first < words; first += STREAMED_ROWS / TERMS_PER_WORD) {
        SUM_T factors[STREAMED_ROWS / TERMS_PER_WORD];
        UNROLLED
        for (int w = 0; w < STREAMED_ROWS / TERMS_PER_WORD; w++) factors[w] = a[first + w];
        operand rows = part_from(b, 0, first * TERMS_PER_WORD);
        NOT_UNROLLED
        for (long run = 0; run < 2 * panels; run++, rows.first += LANES * sizeof(B_T)) {
            sum_run total = 0;
            UNROLLED
            for (int w = 0; w < STREAMED_ROWS / TERMS_PER_WORD; w++)
                total = multiply_add(total, (sum_run)factors[w], words_across(rows, w));
            sums[run] += total;
        }
    }
}

/* For a column-major B. Each lane sums its share of a column, and the shares are added at the end. */
INLINE void add_columns(local sum_run *sums, local const sum_run *a, const operand b, int columns, int words)
{
    for (int first = 0; first < columns; first += LANES) {
        sum_run shares[LANES] = {0};
        NOT_UNROLLED
        for (int done = 0; done < min(LANES, columns - first); done += STREAMED_COLUMNS) {
            global const char *lines[STREAMED_COLUMNS];
            sum_run totals[STREAMED_COLUMNS] = {0};
            UNROLLED
            for (int i = 0; i < STREAMED_COLUMNS; i++)
                lines[i] = address_in(b, min(first + done + i, columns - 1), 0);
            NOT_UNROLLED
            for (long run = 0; run < words / LANES; run++) {
                UNROLLED
                for (int i = 0; i < STREAMED_COLUMNS; i++)
                    totals[i] = multiply_add(
                        totals[i], a[run],
                        adjacent_words(b, lines[i] + run * (LANES * TERMS_PER_WORD * sizeof(B_T))));
            }
            UNROLLED
            for (int i = 0; i < STREAMED_COLUMNS; i++) shares[done + i] = totals[i];
        }
        transpose(shares);
        UNROLLED
        for (int i = 1; i < LANES; i++) shares[0] += shares[i];
        sums[first / LANES] += shares[0];
    }
}

/* Gives the number of panels that it could take. */
INLINE int add_one_row(local sum_run *sums, bool is_first, const a_copy a, const operand b, int columns,
                       int words)
{
    if (words * TERMS_PER_WORD > b.terms || words % STEP_WORDS || (b.line_stride != 1 && b.term_stride != 1))
        return 0;
    const int panels = (columns + (b.term_stride == 1 ? PANEL_COLUMNS - 1 : 0)) / PANEL_COLUMNS;
    for (int run = 0; is_first && run < 2 * panels; run++) sums[run] = 0;
    if (b.term_stride == 1)
        add_columns(sums, a.runs, b, columns, words);
    else
        add_rows(sums, (local const SUM_T *)a.runs, b, panels, words);
    return panels;
}
