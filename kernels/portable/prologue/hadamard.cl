/* The fast Walsh-Hadamard transform of a *window* of a row, which a work-group keeps in local memory. Seen as
 * lines of 32, each line is transformed in one work-item's registers, and then each column of a rotation:
 *
 *    | 32 elements | padding |     spans 1 to 16 run along a line,
 *    | 32 elements | padding |     and spans 32 to 512 down a column
 *
 * The spans come in the order of transform.cl, which rotates the weights.
 *
 * Compile time: REAL_T; ROTATION. */
#pragma once

typedef VECTOR(REAL_T, 8) real_vec;
typedef VECTOR(REAL_T, 4) real_quad;

#define LINE_K 32
#define ROTATION_LINES ((ROTATION + LINE_K - 1) / LINE_K)
/* A window starts at a multiple of this. */
#define WINDOW_ALIGNMENT (ROTATION_LINES * LINE_K)

/* The padding puts neighbouring work-items' lines into different banks. A CPU takes columns as vectors. */
#if GROUP_SIZE > 1
#define PADDED(k) ((k) + (uint)(k) / LINE_K * 4)
typedef REAL_T column_vec;
#else
#define PADDED(k) (k)
typedef real_vec column_vec;
#endif
#define QUAD_AT(window, k) (*(local real_quad *)((window) + PADDED(k)))

#ifdef cl_khr_fp64
#define SQRT_HALF M_SQRT1_2
#else
#define SQRT_HALF M_SQRT1_2_F
#endif

#define BUTTERFLIES(type, values, count, size)                                                               \
    UNROLLED                                                                                                 \
    for (int stage = 0; stage < 5; stage++) {                                                                \
        UNROLLED                                                                                             \
        for (int low = 0; low < (count); low++) {                                                            \
            const int span = 1 << stage;                                                                     \
            if (span >= (count) || span >= (size) || low & span) continue;                                   \
            const type a = values[low], b = values[low + span];                                              \
            values[low] = a + b, values[low + span] = a - b;                                                 \
        }                                                                                                    \
    }

/* Dividing by the root first keeps the sums from overflowing before the result does. */
INLINE real_vec rotate_vector(real_vec x)
{
    EXACT_ARITHMETIC
    const int stages = 31 - clz(ROTATION);
    x *= (stages % 2 ? (REAL_T)SQRT_HALF : 1) * ((REAL_T)1 / (1 << stages / 2));
    x = x.s00224466 + x.s11335577 * (real_vec)(1, -1, 1, -1, 1, -1, 1, -1);
    if (ROTATION > 2) x = x.s01014545 + x.s23236767 * (real_vec)(1, 1, -1, -1, 1, 1, -1, -1);
    if (ROTATION > 4) x = (real_vec)(x.lo + x.hi, x.lo - x.hi);
    return x;
}

INLINE void rotate_line(local REAL_T *window, int k, real_vec line[LINE_K / 8])
{
    UNROLLED
    for (int i = 0; i < LINE_K / 8; i++) line[i] = rotate_vector(line[i]);
    BUTTERFLIES(real_vec, line, LINE_K / 8, ROTATION / 8)
    UNROLLED
    for (int i = 0; i < LINE_K / 8; i++)
        QUAD_AT(window, k + 8 * i) = line[i].lo, QUAD_AT(window, k + 8 * i + 4) = line[i].hi;
}

INLINE void window_barrier(void)
{
    if (GROUP_SIZE > 1) barrier(CLK_LOCAL_MEM_FENCE);
}

/* The whole work-group calls this once it has rotated the lines of `length` elements. */
INLINE void rotate_columns(local REAL_T *window, uint length)
{
    window_barrier();
    if (ROTATION_LINES == 1) return;
    const uint lanes = sizeof(column_vec) / sizeof(REAL_T);
    NOT_UNROLLED
    for (uint index = get_local_id(0) * lanes; index < length / ROTATION_LINES; index += GROUP_SIZE * lanes) {
        local REAL_T *top = window + PADDED(index / LINE_K * ROTATION) + index % LINE_K;
        column_vec column[ROTATION_LINES];
        UNROLLED
        for (int i = 0; i < ROTATION_LINES; i++) column[i] = *(local column_vec *)(top + PADDED(i * LINE_K));
        BUTTERFLIES(column_vec, column, ROTATION_LINES, ROTATION_LINES)
        UNROLLED
        for (int i = 0; i < ROTATION_LINES; i++) *(local column_vec *)(top + PADDED(i * LINE_K)) = column[i];
    }
    window_barrier();
}

/* The `count` elements from k on, then zeros. */
INLINE real_vec read_window(local REAL_T *window, int k, int count, bool is_whole)
{
    if (is_whole || (count >= 8 && k % 4 == 0)) return (real_vec)(QUAD_AT(window, k), QUAD_AT(window, k + 4));
    REAL_T items[8];
    UNROLLED
    for (int i = 0; i < 8; i++) items[i] = i < count ? window[PADDED(k + i)] : 0;
    return vload8(0, items);
}
