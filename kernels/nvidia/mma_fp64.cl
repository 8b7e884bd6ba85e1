/* mma.cl's operands, for float64, with any strides. They are copied in pairs where those are aligned chunks,
 * and otherwise one by one.
 *
 * In local memory an operand is *strings* of 16 elements, swizzled as the rows of layout.cl's tiles are. They
 * run the way that the elements lie closest in global memory:
 *
 *    string      along K            otherwise
 *       0        mn 0, k 0..15      mn  0..15, k 0
 *       1        mn 1, k 0..15      mn  0..15, k 1
 *      16        mn 16, k 0..15     mn 16..31, k 0
 *
 * Compile time: A_ALONG_K and B_ALONG_K, for a K-major operand; HAS_M16_FP64, on compute capability 9.0.
 * Run time:     A is plain; B is plain, or in panels that no tile straddles.
 * Edges:        both read as zero past M, N and K. */
#pragma once

#include "nvidia/ptx.cl"
#include "operand/a_view.cl"

STATIC_ASSERT(256 % (2 * GROUP_SIZE) == 0, a_turn_of_copies_lies_within_16_strings);

/* The mn and the k of a step's i-th element. */
INLINE int2 element_place(uint i, bool along_k)
{
    return along_k ? (int2)(i / 16, i % 16) : (int2)(i / 256 * 16 + i % 16, i / 16 % 16);
}

INLINE uint element_address(uint string, uint place) { return swizzled(string, place / 2) + place % 2 * 8; }

/* All from the work-item's own first element. */
typedef struct {
    global const double *first;
    long mn_stride, k_stride;
    int mn_left, k_left;
    bool has_pairs;
} operand;

typedef struct {
    operand a, b;
} copier;

INLINE operand open_operand(global const double *corner, const matrix_layout layout, int mn_left, int k_left,
                            bool along_k)
{
    const long near = along_k ? layout.block_stride : layout.mn_stride,
               far = along_k ? layout.mn_stride : layout.block_stride;
    const bool has_pairs = near == 1 && IS_ALIGNED((size_t)corner | far * sizeof(double), 16);
    const int2 own = element_place(get_local_id(0) << has_pairs, along_k);
    const operand from = {corner + own.x * layout.mn_stride + own.y * layout.block_stride,
                          layout.mn_stride,
                          layout.block_stride,
                          mn_left - own.x,
                          k_left - own.y,
                          has_pairs};
    return from;
}

#define COPIER_OPEN(place, offsets) open_copier(A_VIEW_OPEN(offsets), OPERAND_B(offsets), p, place)

INLINE copier open_copier(const a_view a, global const double *b, const matmul_params p, tile_place place)
{
    const int row = place.row * TILE_M, column = place.column * TILE_N, size_k = p.k - place.k_begin;
    const copier from = {
        open_operand(a_view_element(&a, row, place.k_begin), p.a, p.m - row, size_k, A_ALONG_K),
        open_operand(b + layout_offset(p.b, column, place.k_begin), p.b, p.n - column, size_k, B_ALONG_K)};
    return from;
}

/* A copy takes `width` elements. */
INLINE void copy_elements(const operand *from, int step, uint tile, uint size_mn, bool along_k, int width,
                          bool all_exist)
{
    const uint own = get_local_id(0) * width;
    global const double *first = from->first + step * STEP_K * from->k_stride;
    UNROLLED
    for (int i = 0; i < size_mn * STEP_K; i += GROUP_SIZE * width) {
        const int2 further = element_place(i, along_k);
        const int2 left = (int2)(from->mn_left, from->k_left - step * STEP_K) - further;
        const int count = all_exist                  ? width
                          : min(left.x, left.y) <= 0 ? 0
                                                     : min(along_k ? left.y : left.x, width);
        const uint to = tile + i / 128 * 8 * STEP_BYTES + element_address(own / 16 + i / 16 % 8, own % 16);
        global const double *elements = first + further.x * from->mn_stride + further.y * from->k_stride;
        if (width == 2)
            copy_async(to, (global const char *)elements, 8 * count);
        else
            __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(to), "l"(elements),
                             "r"(8 * count)
                             : "memory");
    }
}

/* The guards would take more instructions than the copies. */
INLINE void copy_in_widths(const operand *from, int step, uint tile, uint size_mn, bool along_k, int width)
{
    const int2 last = element_place(size_mn * STEP_K - GROUP_SIZE * width + width - 1, along_k);
    if (last.x < from->mn_left && last.y < from->k_left - step * STEP_K)
        copy_elements(from, step, tile, size_mn, along_k, width, true);
    else
        copy_elements(from, step, tile, size_mn, along_k, width, false);
}

INLINE void copy_operand(const operand *from, int step, uint tile, uint size_mn, bool along_k)
{
    if (from->has_pairs)
        copy_in_widths(from, step, tile, size_mn, along_k, 2);
    else
        copy_in_widths(from, step, tile, size_mn, along_k, 1);
}

INLINE void copy_step(const copier *from, const matmul_params p, int step, uint a, uint b)
{
    copy_operand(&from->a, step, a, TILE_M, A_ALONG_K);
    copy_operand(&from->b, step, b, TILE_N, B_ALONG_K);
}

/* A lane's element of a quarter, in its row or column of the `eighth`-th 8. Four lanes' k are such that they
 * lie in different banks, whichever way the strings run. */
INLINE double load_element(uint tile, int eighth, int quarter, bool along_k)
{
    const uint lane = get_local_id(0) % 32, k = (lane & 2) * 4 + (lane % 4 ^ quarter) * 2 + lane % 2;
    const uint address = along_k
                             ? eighth * 8 * STEP_BYTES + element_address(lane / 4, k)
                             : eighth / 2 * 16 * STEP_BYTES + element_address(k, eighth % 2 * 8 + lane / 4);
    double x;
    __asm__ volatile("ld.shared.f64 %0, [%1];" : "=d"(x) : "r"(tile + address) : "memory");
    return x;
}

/* acc (16 x 8) += a * b over 4 of K, of which a lane has one for each of its rows and for its column. */
INLINE void mma_fp64(double acc[4], double upper, double lower, double b)
{
#if HAS_M16_FP64
    __asm__ volatile(
        "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+d"(acc[0]), "+d"(acc[1]), "+d"(acc[2]), "+d"(acc[3])
        : "d"(upper), "d"(lower), "d"(b));
#else
    UNROLLED
    for (int i = 0; i < 4; i += 2)
        __asm__ volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
                         : "+d"(acc[i]), "+d"(acc[i + 1])
                         : "d"(i ? lower : upper), "d"(b));
#endif
}

/* Multiplies a quarter of a step. a and b are this warp's parts of the tiles in local memory. */
INLINE void multiply_quarter(double *acc, uint a, uint b, int quarter)
{
    double columns[WARP_COLUMNS / 8];
    UNROLLED
    for (int j = 0; j < WARP_COLUMNS / 8; j++) columns[j] = load_element(b, j, quarter, B_ALONG_K);
    UNROLLED
    for (int i = 0; i < WARP_ROWS / 16; i++) {
        const double upper = load_element(a, 2 * i, quarter, A_ALONG_K);
        const double lower = load_element(a, 2 * i + 1, quarter, A_ALONG_K);
        UNROLLED
        for (int j = 0; j < WARP_COLUMNS / 8; j++)
            mma_fp64(acc + i * WARP_COLUMNS / 2 + 4 * j, upper, lower, columns[j]);
    }
}
