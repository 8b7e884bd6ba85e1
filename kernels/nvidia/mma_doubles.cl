/* mma.cl's operands, for float64. Its tensor cores are slow enough that elements can be copied one by one, so
 * any strides will do, and local memory gets swizzled lines whichever way they lay.
 *
 * Compile time: A_ALONG_K and B_ALONG_K, where terms are closer together than lines; HAS_WIDE_DOUBLES, on
 *               compute capability 9.0.
 * Run time:     A is plain; B is plain, or in panels that no tile straddles.
 * Edges:        both read as zero past their last line and past K. */

/* The line and the term of a step's i-th copy. Any 16 in a row read whole sectors, and fill every bank. */
INLINE int2 copied_place(uint i, uint lines, bool along_k)
{
    if (along_k) return (int2)(i / STEP_TERMS, i % STEP_TERMS);
    return (int2)(i / 16 * 8 % lines + i % 8, i / (2 * lines) * 2 + i / 8 % 2);
}

/* All from the work-item's own first element. */
typedef struct {
    global const double *first;
    long line_stride, term_stride;
    int lines_left, terms_left;
} operand;

typedef struct {
    operand a, b;
} copier;

INLINE operand open_operand(global const double *corner, const matrix_layout layout, int lines_left,
                            int terms_left, int2 own)
{
    const operand from = {corner + own.x * layout.line_stride + own.y * layout.block_stride,
                          layout.line_stride, layout.block_stride, lines_left - own.x, terms_left - own.y};
    return from;
}

#define COPIER_OPEN(place, offsets) open_copier(READER_OPEN(offsets), OPERAND_B(offsets), p, place)

INLINE copier open_copier(const reader a, global const double *b, const matmul_params p, tile_place place)
{
    const int row = place.row * TILE_M, column = place.column * TILE_N, terms = p.k - place.k_begin;
    const copier from = {open_operand(reader_element(&a, row, place.k_begin), p.a, p.m - row, terms,
                                      copied_place(get_local_id(0), TILE_M, A_ALONG_K)),
                         open_operand(b + layout_offset(p.b, column, place.k_begin), p.b, p.n - column, terms,
                                      copied_place(get_local_id(0), TILE_N, B_ALONG_K))};
    return from;
}

INLINE void copy_elements(const operand *from, int step, uint tile, uint lines, bool along_k, bool all_exist)
{
    const int2 own = copied_place(get_local_id(0), lines, along_k);
    global const double *first = from->first + step * STEP_TERMS * from->term_stride;
    UNROLLED
    for (int i = 0; i < lines * STEP_TERMS; i += GROUP_SIZE) {
        const int2 further = copied_place(i, lines, along_k);
        const uint chunk = swizzled(own.x + further.x % 8, (own.y + further.y) / 2);
        const bool exists =
            all_exist || (further.x < from->lines_left && further.y < from->terms_left - step * STEP_TERMS);
        __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(
                             tile + further.x / 8 * 8 * STEP_BYTES + chunk + own.y % 2 * 8),
                         "l"(first + further.x * from->line_stride + further.y * from->term_stride),
                         "r"(exists ? 8 : 0)
                         : "memory");
    }
}

/* The guards would take more instructions than the copies. */
INLINE void copy_operand(const operand *from, int step, uint tile, uint lines, bool along_k)
{
    const int2 last = copied_place(lines * STEP_TERMS - GROUP_SIZE, lines, along_k);
    if (last.x < from->lines_left && last.y < from->terms_left - step * STEP_TERMS)
        copy_elements(from, step, tile, lines, along_k, true);
    else
        copy_elements(from, step, tile, lines, along_k, false);
}

INLINE void copy_step(const copier *from, const matmul_params p, int step, uint a, uint b)
{
    copy_operand(&from->a, step, a, TILE_M, A_ALONG_K);
    copy_operand(&from->b, step, b, TILE_N, B_ALONG_K);
}

INLINE double load_term(uint address)
{
    double x;
    __asm__ volatile("ld.shared.f64 %0, [%1];" : "=d"(x) : "r"(address) : "memory");
    return x;
}

/* sums (16 x 8) += a * b over 4 terms, of which a lane has one for each of its rows and for its column. */
INLINE void mma_doubles(double sums[4], double upper, double lower, double b)
{
#if HAS_WIDE_DOUBLES
    __asm__ volatile(
        "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
        : "d"(upper), "d"(lower), "d"(b));
#else
    UNROLLED
    for (int i = 0; i < 4; i += 2)
        __asm__ volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
                         : "+d"(sums[i]), "+d"(sums[i + 1])
                         : "d"(i ? lower : upper), "d"(b));
#endif
}

/* Multiplies a quarter of a step's terms: those of two chunks, which are 4 apart so that lanes read different
 * banks. a and b are this warp's lines in local memory. */
INLINE void multiply_quarter(double *sums, uint a, uint b, int quarter)
{
    const uint lane = get_local_id(0) % 32,
               own = swizzled(lane / 4, lane % 4 / 2 * 4 + quarter) + lane % 2 * 8;
    double columns[WARP_COLUMNS / 8];
    UNROLLED
    for (int j = 0; j < WARP_COLUMNS / 8; j++) columns[j] = load_term(b + own + j * 8 * STEP_BYTES);
    UNROLLED
    for (int i = 0; i < WARP_ROWS / 16; i++) {
        const double upper = load_term(a + own + i * 16 * STEP_BYTES);
        const double lower = load_term(a + own + (i * 16 + 8) * STEP_BYTES);
        UNROLLED
        for (int j = 0; j < WARP_COLUMNS / 8; j++)
            mma_doubles(sums + i * WARP_COLUMNS / 2 + 4 * j, upper, lower, columns[j]);
    }
}
