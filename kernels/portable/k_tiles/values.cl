/* Slices whose words are single terms, widened to the type of the sums.
 *
 * Compile time: A_T, B_T; A_ALONG_K and B_ALONG_K, which say in which direction memory is fetched;
 *               B_IS_QUANTIZED, and then those of column_cursor.cl.
 * Edges:        a slice that is partial, strided or misaligned is fetched under guards, as zeros outside. */

#define SLICE_TERMS SLICE_WORDS
#define SLICE_HEIGHT SLICE_WORDS
#define A_OFFSET(k) (k)

/* Defines `name`_cursor, for `lines` lines of a matrix, and its functions. */
#define DEFINE_CURSOR(name, type, lines, along_k)                                                            \
    typedef struct {                                                                                         \
        global const type *next[RUNS_PER_ITEM(lines)];                                                       \
        VECTOR(type, 4) runs[RUNS_PER_ITEM(lines)];                                                          \
        long run_stride, slice_stride;                                                                       \
        int lines_left;                                                                                      \
        bool is_direct;                                                                                      \
    } name##_cursor;                                                                                         \
    INLINE name##_cursor name##_open(global const type *corner, const matrix_layout layout, int lines_left)  \
    {                                                                                                        \
        name##_cursor cursor;                                                                                \
        const long other_stride = along_k ? layout.line_stride : layout.depth_stride;                        \
        cursor.run_stride = along_k ? layout.depth_stride : layout.line_stride;                              \
        cursor.slice_stride = SLICE_TERMS * layout.depth_stride;                                             \
        cursor.lines_left = lines_left;                                                                      \
        cursor.is_direct = cursor.run_stride == 1 && (along_k || lines_left >= lines) &&                     \
                           IS_ALIGNED((size_t)corner | other_stride * sizeof(type), 4 * sizeof(type));       \
        UNROLLED                                                                                             \
        for (int i = 0; i < RUNS_PER_ITEM(lines); i++) {                                                     \
            const int2 at = place_run(i, lines, along_k);                                                    \
            cursor.next[i] =                                                                                 \
                corner + min(at.x, lines_left - 1) * layout.line_stride + at.y * layout.depth_stride;        \
        }                                                                                                    \
        return cursor;                                                                                       \
    }                                                                                                        \
    INLINE void name##_fetch(name##_cursor *cursor, int terms_left)                                          \
    {                                                                                                        \
        if (cursor->is_direct && terms_left >= SLICE_TERMS) {                                                \
            UNROLLED                                                                                         \
            for (int i = 0; i < RUNS_PER_ITEM(lines); i++)                                                   \
                cursor->runs[i] = READ_ALIGNED(type, 4, cursor->next[i]);                                    \
        } else {                                                                                             \
            UNROLLED                                                                                         \
            for (int i = 0; i < RUNS_PER_ITEM(lines); i++) {                                                 \
                const int2 at = place_run(i, lines, along_k);                                                \
                const int count = along_k             ? terms_left - at.y                                    \
                                  : at.y < terms_left ? cursor->lines_left - at.x                            \
                                                      : 0;                                                   \
                type items[4];                                                                               \
                UNROLLED                                                                                     \
                for (int j = 0; j < 4; j++)                                                                  \
                    items[j] = j < count ? cursor->next[i][j * cursor->run_stride] : (type)0;                \
                cursor->runs[i] = vload4(0, items);                                                          \
            }                                                                                                \
        }                                                                                                    \
        UNROLLED                                                                                             \
        for (int i = 0; i < RUNS_PER_ITEM(lines); i++) cursor->next[i] += cursor->slice_stride;              \
    }

#if READS_PATCHES
typedef struct {
    patch_cursor patches;
    VECTOR(A_T, 4) runs[RUNS_PER_ITEM(TILE_M)];
} a_cursor;

INLINE void a_fetch(a_cursor *a, int terms_left)
{
    UNROLLED
    for (int i = 0; i < RUNS_PER_ITEM(TILE_M); i++)
        a->runs[i] = read_four_terms(&a->patches, i, place_run(i, TILE_M, true).y, terms_left);
    a->patches.k += SLICE_TERMS;
}
#else
DEFINE_CURSOR(a, A_T, TILE_M, A_ALONG_K)
#endif

INLINE void a_store(const a_cursor *a, local sum4 *slice)
{
    UNROLLED
    for (int i = 0; i < RUNS_PER_ITEM(TILE_M); i++)
        store_run(slice, i, TILE_M, A_ALONG_K, WIDEN(A_T, SUM_T, 4, a->runs[i]));
}

#if B_IS_QUANTIZED
INLINE void b_store(const column_cursor *b, local sum4 *slice)
{
    local SUM_T *first = word_in(slice, TILE_N, OWN_LINE, OWN_FIRST_TERM);
    UNROLLED
    for (int t = 0; t < COLUMN_TERMS; t++) first[4 * PITCH(TILE_N) * t] = fetched_weight(b, t);
    NOT_UNROLLED
    for (int t = max(b->terms_left, 0); t < COLUMN_TERMS; t++) first[4 * PITCH(TILE_N) * t] = 0;
}
#else
DEFINE_CURSOR(b, B_T, TILE_N, B_ALONG_K)

INLINE void b_store(const b_cursor *b, local sum4 *slice)
{
    UNROLLED
    for (int i = 0; i < RUNS_PER_ITEM(TILE_N); i++)
        store_run(slice, i, TILE_N, B_ALONG_K, WIDEN(B_T, SUM_T, 4, b->runs[i]));
}
#endif

INLINE void multiply_slices(tile_sums *own, local const sum4 *a, local const sum4 *b)
{
    UNROLLED
    for (int k = 0; k < SLICE_WORDS; k++) {
        sum4 b_runs[SQUARES_N];
        UNROLLED
        for (int j = 0; j < SQUARES_N; j++) b_runs[j] = column_words(b, k, j);
        UNROLLED
        for (int i = 0; i < SQUARES_M; i++) {
            const sum4 a_run = a[k * PITCH(TILE_M) + i * ITEMS_M];
            const SUM_T a_values[4] = {a_run.x, a_run.y, a_run.z, a_run.w};
            UNROLLED
            for (int r = 0; r < 4; r++) {
                UNROLLED
                for (int j = 0; j < SQUARES_N; j++) own->sums[4 * i + r][j] += a_values[r] * b_runs[j];
            }
        }
    }
}

INLINE sum4 finished_sums(const tile_sums *own, int i, int j) { return own->sums[i][j]; }
