/* The CPU kernel. One work-item, with no barriers, computes a block of results that suits a core's
 * second-level cache, in register tiles of TILE_ROWS rows by two vectors.
 *
 * For each range of K it copies its rows of A into private memory, then one panel of B at a time, widening
 * both to *words*: a float or double, or two consecutive 8-bit terms as a pair of shorts. A packed B that
 * needs no widening is read where it lies.
 *
 * Compile time: A_T, B_T, TILE_ROWS, EPILOGUE_WIDTH (a vector's lanes), TERMS_PER_WORD, B_IN_PLACE;
 *               MAX_ROWS, MAX_TILES and MAX_WORDS, which bound the block.
 * Run time:     A's strides; B's strides, or panels two vectors wide; the block's size.
 * Edges:        copies are padded with zeros. */

#define LANES EPILOGUE_WIDTH
#define PANEL_COLUMNS (2 * LANES)
/* Off a power of two, so that a tile's rows fall into different cache sets. */
#define ROW_PITCH (MAX_WORDS + 16)

#if TERMS_PER_WORD == 2
#define TERM_T short
#else
#define TERM_T SUM_T
#endif

#if B_IN_PLACE
#define PANEL_SPACE global
#else
#define PANEL_SPACE private
#endif

typedef union {
    SUM_T words[MAX_ROWS * ROW_PITCH];
    TERM_T terms[MAX_ROWS * ROW_PITCH * TERMS_PER_WORD];
} a_block;

typedef struct {
    sum_run runs[TILE_ROWS][2];
} register_tile;

DEFINE_GATHER(gather_a, A_T, 16)
DEFINE_GATHER(gather_b, B_T, LANES)

#if TERMS_PER_WORD == 1
INLINE sum_run multiply_add(sum_run sums, SUM_T a, sum_run b) { return sums + a * b; }
#else
/* x86's pmaddwd is exact here. Compilers without the builtin recognise the portable forms. */
#ifndef __has_builtin
#define __has_builtin(name) 0
#endif
INLINE sum_run multiply_add(sum_run sums, uint a, sum_run b)
{
#if LANES == 16 && defined(__AVX512BW__) && __has_builtin(__builtin_ia32_pmaddwd512)
    typedef short short32 __attribute__((vector_size(64)));
    return sums + as_uint16(__builtin_ia32_pmaddwd512(__builtin_astype((uint16)a, short32),
                                                      __builtin_astype(b, short32)));
#elif LANES == 8 && defined(__AVX2__) && __has_builtin(__builtin_ia32_pmaddwd256)
    return sums + as_uint8(__builtin_ia32_pmaddwd256(as_short16((uint8)a), as_short16(b)));
#elif LANES == 4 && defined(__SSE2__) && __has_builtin(__builtin_ia32_pmaddwd128)
    return sums + as_uint4(__builtin_ia32_pmaddwd128(as_short8((uint4)a), as_short8(b)));
#elif LANES == 16
    const int16 a_pairs = convert_int16(as_short16((uint8)a));
    const int16 low = a_pairs * convert_int16(as_short16(b.lo)), high = a_pairs * convert_int16(as_short16(b.hi));
    return sums + as_uint16((int16)(low.even + low.odd, high.even + high.odd));
#elif LANES == 8
    const int16 products = convert_int16(as_short16((uint8)a)) * convert_int16(as_short16(b));
    return sums + as_uint8(products.even + products.odd);
#else
    const int8 products = convert_int8(as_short8((uint4)a)) * convert_int8(as_short8(b));
    return sums + as_uint4(products.even + products.odd);
#endif
}
#endif

INLINE void copy_a(a_block *block, global const A_T *a, const matrix_layout layout, int rows, int terms)
{
    for (int i = 0; i < (rows + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS; i++) {
        global const A_T *row = a + i * layout.line_stride;
        TERM_T *copy = block->terms + i * ROW_PITCH * TERMS_PER_WORD;
        for (int k = 0; k < terms; k += 16) {
            const VECTOR(A_T, 16) run =
                gather_a(row + k * layout.depth_stride, layout.depth_stride, i < rows ? terms - k : 0);
            vstore16(WIDEN(A_T, TERM_T, 16, run), 0, copy + k);
        }
    }
}

INLINE sum_run read_b_words(global const B_T *b, long line_stride, long depth_stride, int columns, int terms)
{
    const sum_run first = WIDEN(B_T, SUM_T, LANES, gather_b(b, line_stride, columns));
#if TERMS_PER_WORD == 1
    return first;
#else
    const sum_run second = WIDEN(B_T, SUM_T, LANES, gather_b(b + depth_stride, line_stride, terms > 1 ? columns : 0));
    return (first & 0xFFFFu) | second << 16;
#endif
}

INLINE void copy_b(sum_run *panel, global const B_T *b, const matrix_layout layout, int columns, int terms)
{
    const long across = layout.line_stride, down = layout.depth_stride;
    /* The first loop is the second with constants, which leave it free of guards. */
    if (across == 1 && columns >= PANEL_COLUMNS)
        for (; terms >= TERMS_PER_WORD; terms -= TERMS_PER_WORD, b += TERMS_PER_WORD * down) {
            *panel++ = read_b_words(b, 1, down, LANES, TERMS_PER_WORD);
            *panel++ = read_b_words(b + LANES, 1, down, LANES, TERMS_PER_WORD);
        }
    for (; terms > 0; terms -= TERMS_PER_WORD, b += TERMS_PER_WORD * down)
        for (int v = 0; v < 2; v++)
            *panel++ = read_b_words(b + v * LANES * across, across, down, columns - v * LANES, terms);
}

INLINE void multiply_tile(register_tile *tile, bool is_first, const SUM_T *a, PANEL_SPACE const SUM_T *b,
                          int words)
{
    sum_run left[TILE_ROWS], right[TILE_ROWS];
    UNROLLED
    for (int i = 0; i < TILE_ROWS; i++) left[i] = right[i] = 0;
#pragma unroll 4
    for (int w = 0; w < words; w++, a++, b += PANEL_COLUMNS) {
        const sum_run b_left = VLOAD(LANES)(0, b), b_right = VLOAD(LANES)(1, b);
        UNROLLED
        for (int i = 0; i < TILE_ROWS; i++) {
            left[i] = multiply_add(left[i], a[i * ROW_PITCH], b_left);
            right[i] = multiply_add(right[i], a[i * ROW_PITCH], b_right);
        }
    }
    if (!is_first) {
        UNROLLED
        for (int i = 0; i < TILE_ROWS; i++) left[i] += tile->runs[i][0], right[i] += tile->runs[i][1];
    }
    UNROLLED
    for (int i = 0; i < TILE_ROWS; i++) tile->runs[i][0] = left[i], tile->runs[i][1] = right[i];
}

KERNEL multiply_on_cpu(MATMUL_ARGUMENTS)
{
    register_tile tiles[MAX_TILES];
    a_block a_copy;
    const tile_place place = place_tile(p, get_group_id(0));
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const int first_row = place.row * p.block_rows, rows = min(p.block_rows, p.m - first_row);
    const int first_column = place.column * p.block_columns, columns = min(p.block_columns, p.n - first_column);
    const int row_tiles = (rows + TILE_ROWS - 1) / TILE_ROWS;
    const int panels = (columns + PANEL_COLUMNS - 1) / PANEL_COLUMNS;
    global const A_T *a = OPERAND_A(offsets) + first_row * p.a.line_stride;
    global const B_T *b = OPERAND_B(offsets) + first_column / PANEL_COLUMNS * p.b.strip_stride;

    for (int k = 0; k < p.k; k += p.block_depth) {
        const int terms = min(p.block_depth, p.k - k), words = (terms + TERMS_PER_WORD - 1) / TERMS_PER_WORD;
        copy_a(&a_copy, a + k * p.a.depth_stride, p.a, rows, terms);
        for (int j = 0; j < panels; j++) {
            global const B_T *b_panel = b + j * p.b.strip_stride + k * p.b.depth_stride;
#if B_IN_PLACE
            global const SUM_T *panel = b_panel;
#else
            sum_run b_copy[2 * MAX_WORDS];
            copy_b(b_copy, b_panel, p.b, columns - j * PANEL_COLUMNS, terms);
            const SUM_T *panel = (const SUM_T *)b_copy;
#endif
            for (int i = 0; i < row_tiles; i++)
                multiply_tile(&tiles[j * row_tiles + i], k == 0, a_copy.words + i * TILE_ROWS * ROW_PITCH, panel,
                              words);
        }
    }

    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    for (int i = 0; i < rows; i++) {
        const epilogue_row row = epilogue_load_row(&ep, first_row + i, 0);
        for (int v = 0; v < 2 * panels; v++) {
            const epilogue_columns run = epilogue_load_columns(&ep, first_column + v * LANES);
            epilogue_store(&ep, &row, &run, tiles[v / 2 * row_tiles + i / TILE_ROWS].runs[i % TILE_ROWS][v % 2]);
        }
    }
}
