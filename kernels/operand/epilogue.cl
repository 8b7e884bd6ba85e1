/* Turns accumulators into results.
 *
 * A kernel opens the epilogue for a batch, loads what belongs to a vector of EPILOGUE_WIDTH adjacent columns
 * and to a row, and hands the accumulators where the two meet to output.cl. Rows and columns past the edge
 * may be loaded; nothing outside a tensor is read.
 *
 * Compile time: ACC_T (uint for 8-bit operands, so that accumulators wrap), DST_T, DST_BYTES, STAGE, REAL_T;
 *               C_TERM and C_T, for gemm's c or the bias, which C_IS_REAL adds after the scales; A_ZERO_TERM
 *               and A_ZERO_T, B_ZERO_TERM and STAGE_TERM; SCALES_ROWS; ROW_SUMS_FUSED where the kernel sums
 *               the rows of A itself; HAS_GROUPS where each batch has its own range of the columns' values,
 *               as it has of their sums. */
#pragma once

#include "operand/activation_functions.cl"
#include "operand/experts.cl"
#include "operand/requantize.cl"

#if HAS_GROUPS
#define READ_COLUMNS READ
#else
#define READ_COLUMNS READ_ALIGNED
#endif

typedef VECTOR(ACC_T, EPILOGUE_WIDTH) acc_vec;
/* Makes a comparison of ints fit to choose between accumulators. */
#if ACC_BYTES == 8
#define LANE_MASK CONVERT(long, EPILOGUE_WIDTH)
#else
#define LANE_MASK
#endif
typedef VECTOR(DST_T, EPILOGUE_WIDTH) dst_vec;
/* Results that fit DST_T. Integers stay 32 bits wide until they are stored, since registers are that wide. */
#if STAGE >= STAGE_EVEN
typedef int_vec result_vec;
#else
typedef dst_vec result_vec;
#endif

typedef struct {
    epilogue_params e;
    int m, n, k;
    long first_row; /* of this batch, among the rows of all batches */
    bool dst_is_aligned;
    bool is_unguarded; /* see epilogue_without_guards() */
    global DST_T *dst;
    global const C_T *c;
    global const int *row_sums, *column_sums, *dst_rows;
    global const A_ZERO_T *row_zeros;
    global const float *row_scales;
    global const char *column_values;
} epilogue;

typedef struct {
    int first;
    VECTOR(C_T, EPILOGUE_WIDTH) c;
    uint_vec sums, b_zero_points;
    int_vec stage_values[STAGE_VALUES];
} epilogue_columns;

typedef struct {
    int index, in_dst;
    uint a_zero_point, centred_sum; /* the sum over K of a - a_zero_point */
    float scale;
} epilogue_row;

#define EPILOGUE_OPEN(place, offsets)                                                                        \
    epilogue_open(p, place, offsets, c_buffer, dst_buffer, row_sums_buffer, column_sums_buffer,              \
                  BROADCAST_BUFFERS)

INLINE epilogue epilogue_open(const matmul_params p, const tile_place place, const batch_offsets offsets,
                              global const char *c, global char *dst, global const char *row_sums,
                              global const char *column_sums, global const char *row_zeros,
                              global const char *row_scales, global const char *column_values)
{
    epilogue ep;
    ep.e = p.epilogue;
    ep.m = p.m, ep.n = p.n, ep.k = p.k;
    ep.first_row = ROUTING ? own_first_row(p) : (long)place.batch * p.m;
    ep.dst = (global DST_T *)(dst + p.at[MATMUL_DST]) + offsets.of[MATMUL_DST] +
             place.split * p.epilogue.dst_split_stride;
    ep.dst_is_aligned = IS_ALIGNED((size_t)ep.dst | ep.e.dst_row_stride * sizeof(DST_T), sizeof(dst_vec));
    ep.is_unguarded = false;
    ep.c = (global const C_T *)(c + p.at[MATMUL_C]) + offsets.of[MATMUL_C];
    ep.row_sums = (global const int *)(row_sums + p.at[MATMUL_ROW_SUMS]) + offsets.of[MATMUL_ROW_SUMS];
    ep.column_sums =
        (global const int *)(column_sums + p.at[MATMUL_COLUMN_SUMS]) + offsets.of[MATMUL_COLUMN_SUMS];
    ep.row_zeros = (global const A_ZERO_T *)(row_zeros + p.at[MATMUL_ROW_ZEROS]);
    ep.row_scales = (global const float *)(row_scales + p.at[MATMUL_ROW_SCALES]);
    ep.column_values = column_values + p.at[MATMUL_COLUMN_VALUES];
    ep.c += own_expert(p) * p.routing.c_stride;
    ep.column_values += own_expert(p) * p.routing.expert_bytes;
    ep.dst_rows = (global const int *)(column_sums + p.at[MATMUL_DST_ROWS]) + ep.first_row;
    /* That is NaN as a float and as a double. */
    if (ROUTING && p.segment.expert == NO_EXPERT) ep.e.alpha_bits = -1;
    if (HAS_GROUPS) ep.column_values += offsets.of[MATMUL_COLUMN_SUMS] * sizeof(int);
    if (B_ZERO_TERM == TERM_PER_BATCH) ep.e.b_zero_points_at += place.batch * ep.e.b_zero_batch_bytes;
    UNROLLED
    for (int v = 0; STAGE_TERM == TERM_PER_BATCH && v < STAGE_VALUES; v++)
        ep.e.stage_values_at[v] += place.batch * ep.e.stage_batch_bytes;
    return ep;
}

/* Whether the columns before `end` are whole, aligned vectors that need no 64-bit arithmetic. */
INLINE bool epilogue_is_simple(const epilogue *ep, int end)
{
    const bool c_is_aligned = ep->e.c_column_stride == 1 && IS_ALIGNED(ep->c, EPILOGUE_WIDTH * sizeof(C_T));
    return end <= ep->n && ep->e.dst_column_stride == 1 && ep->dst_is_aligned && !ep->e.needs_64_bits &&
           (C_TERM != TERM_PER_COLUMN || c_is_aligned);
}

/* The same epilogue with those answers as constants, so that its code has no branches. The caller also
 * vouches that any integer bias is within max_safe_bias. */
INLINE epilogue epilogue_without_guards(epilogue ep)
{
    ep.is_unguarded = ep.dst_is_aligned = true;
    ep.e.dst_column_stride = 1;
    ep.e.needs_64_bits = false;
    return ep;
}

DEFINE_GATHER(gather_c, C_T, EPILOGUE_WIDTH)

INLINE global const int *column_ints(const epilogue *ep, long at)
{
    return (global const int *)(ep->column_values + at);
}

INLINE int_vec column_values(const epilogue *ep, int term, long at, int uniform, int column)
{
    if (term < TERM_PER_COLUMN) return (int_vec)uniform;
    return READ_COLUMNS(int, EPILOGUE_WIDTH, column_ints(ep, at) + column);
}

/* `first` is a multiple of EPILOGUE_WIDTH. */
INLINE epilogue_columns epilogue_load_columns(const epilogue *ep, int first)
{
    const int column = ep->is_unguarded || first < ep->n ? first : 0;
    epilogue_columns columns;
    columns.first = first;
    if (C_TERM == TERM_PER_COLUMN && ep->is_unguarded)
        columns.c = READ_ALIGNED(C_T, EPILOGUE_WIDTH, ep->c + column);
    else if (C_TERM == TERM_PER_COLUMN)
        columns.c = gather_c(ep->c + column * ep->e.c_column_stride, ep->e.c_column_stride, ep->n - column);
    if (A_ZERO_TERM) columns.sums = as_uints(READ_COLUMNS(int, EPILOGUE_WIDTH, ep->column_sums + column));
    columns.b_zero_points =
        as_uints(column_values(ep, B_ZERO_TERM, ep->e.b_zero_points_at, ep->e.b_zero_point, column));
    UNROLLED
    for (int v = 0; v < STAGE_VALUES; v++)
        columns.stage_values[v] =
            column_values(ep, STAGE_TERM, ep->e.stage_values_at[v], ep->e.stage_values[v], column);
    return columns;
}

INLINE int row_in_dst(const epilogue *ep, int index)
{
    return ROUTING == ROUTES_BY_SEGMENTS ? ep->dst_rows[min(index, ep->m - 1)] : index;
}

/* `fused_sum` is the sum of this row of A, and is read only under ROW_SUMS_FUSED. */
INLINE epilogue_row epilogue_load_row(const epilogue *ep, int index, uint fused_sum)
{
    const int inside = min(index, ep->m - 1);
    epilogue_row row = {index, row_in_dst(ep, index), ep->e.a_zero_point, 0, ep->e.row_scale};
    if (A_ZERO_TERM && ep->e.has_row_zeros) row.a_zero_point = ep->row_zeros[ep->first_row + inside];
    if (SCALES_ROWS && ep->e.has_row_scales) row.scale = ep->row_scales[ep->first_row + inside];
    if (B_ZERO_TERM)
        row.centred_sum = (ROW_SUMS_FUSED ? fused_sum : ep->row_sums[inside]) - ep->k * row.a_zero_point;
    return row;
}

#if STAGE == STAGE_FLOAT || STAGE == STAGE_DEQUANTIZE
#define REAL_float(bits) as_float((uint)(bits))
#define REAL_double(bits) as_double(bits)
#define REAL(bits) JOIN(REAL_, REAL_T)(bits)

INLINE dst_vec activate_and_narrow(const epilogue *ep, real_vec x)
{
    x = activate(x, REAL(ep->e.activation_bits[0]), REAL(ep->e.activation_bits[1]));
    return NARROW(DST_T, EPILOGUE_WIDTH, x);
}
#endif

#if STAGE == STAGE_PARTIAL
INLINE result_vec epilogue_apply(const epilogue *ep, const epilogue_row *row, const epilogue_columns *columns,
                                 acc_vec acc)
{
    return acc;
}
#elif STAGE == STAGE_FLOAT
INLINE result_vec epilogue_apply(const epilogue *ep, const epilogue_row *row, const epilogue_columns *columns,
                                 acc_vec acc)
{
    real_vec x = REAL(ep->e.alpha_bits) * acc;
    const float_vec column_scales =
        STAGE_TERM ? as_floats(columns->stage_values[VALUE_MULTIPLIER]) : (float_vec)1;
    if (STAGE_TERM || SCALES_ROWS)
        x *= CONVERT(REAL_T, EPILOGUE_WIDTH)(SCALES_ROWS ? row->scale * column_scales : column_scales);
    if (C_TERM) {
        const long stride = ep->e.c_column_stride;
        global const C_T *c = ep->c + row->index * ep->e.c_row_stride + columns->first * stride;
        x += REAL(ep->e.beta_bits) *
             WIDEN(C_T, REAL_T, EPILOGUE_WIDTH,
                   C_TERM == TERM_PER_COLUMN ? columns->c : gather_c(c, stride, ep->n - columns->first));
    }
    return activate_and_narrow(ep, x);
}
#else
INLINE int_vec add_bias(int_vec x, int_vec bias)
{
#if ALIGNED_ACCESS
    return add_sat(x, bias);
#else
    /* A CPU has no instruction for that, and these bounds are the same for every row. */
    return min(max(x, INT_MIN - min(bias, 0)), INT_MAX - max(bias, 0)) + bias;
#endif
}

/* What the output stage takes: the accumulators with the zero points and the bias. */
INLINE int_vec epilogue_total(const epilogue *ep, const epilogue_row *row, const epilogue_columns *columns,
                              acc_vec acc)
{
    /* sum (a - za)(b - zb) = sum ab - za sum b - zb sum (a - za), which holds modulo 2^32. */
    uint_vec centred = acc;
    if (A_ZERO_TERM) centred -= row->a_zero_point * columns->sums;
    if (B_ZERO_TERM) centred -= row->centred_sum * columns->b_zero_points;
    int_vec x = as_ints(centred);
#if C_TERM && !C_IS_REAL
    x = ep->is_unguarded ? x + columns->c : add_bias(x, columns->c);
#endif
    return x;
}

INLINE result_vec epilogue_apply(const epilogue *ep, const epilogue_row *row, const epilogue_columns *columns,
                                 acc_vec acc)
{
#pragma OPENCL FP_CONTRACT OFF
    const int_vec x = epilogue_total(ep, row, columns, acc);
#if STAGE == STAGE_RAW
    return x;
#elif STAGE == STAGE_DEQUANTIZE
    const float_vec scale = row->scale * as_floats(columns->stage_values[VALUE_MULTIPLIER]);
    const float_vec bias = !C_IS_REAL ? as_floats(columns->stage_values[VALUE_OFFSET])
                           : C_TERM   ? WIDEN(C_T, float, EPILOGUE_WIDTH, columns->c)
                                      : (float_vec)0;
    return activate_and_narrow(ep, to_floats(x) * scale + bias);
#else
    return requantize(x, columns->stage_values, ep->e);
#endif
}
#endif
