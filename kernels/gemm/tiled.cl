/* The portable GPU kernel. A work-group computes TILE_M x TILE_N results from slices of TILE_K terms,
 * which pass through two local buffers: while one is multiplied, the next is on its way in registers.
 *
 * A work-item owns 4 x 4 squares spread evenly over the tile, so that neighbours read adjacent vectors of
 * local memory. Every 32 work-items form a 4 x 8 patch, which needs the fewest distinct reads.
 *
 * Compile time: A_T, B_T, TILE_M, TILE_N, TILE_K, ITEMS_M, ITEMS_N; A_ALONG_K and B_ALONG_K, which say
 *               in which direction memory is fetched.
 * Run time:     A's strides, or a convolution's patches; B's strides, or panels at least TILE_N wide.
 * Edges:        a slice that is partial, strided or misaligned is fetched under guards, as zeros outside. */

#define SQUARES_M (TILE_M / ITEMS_M / 4)
#define SQUARES_N (TILE_N / ITEMS_N / 4)
/* The spare vector keeps the transposing stores out of each other's banks. */
#define PITCH(lines) ((lines) / 4 + 1)
#define RUNS(lines) ((lines)*TILE_K / 4)
#define RUNS_PER_ITEM(lines) ((RUNS(lines) + GROUP_SIZE - 1) / GROUP_SIZE)

typedef VECTOR(SUM_T, 4) sum4;

/* The line and the term at which this work-item's i-th run of four values starts. Where a slice has
 * fewer runs than there are work-items, the spare ones repeat them. */
INLINE int2 place_run(int i, int lines, bool along_k)
{
    const uint run = ((uint)get_local_id(0) % GROUP_SIZE + i * GROUP_SIZE) % RUNS(lines);
    return along_k ? (int2)(run / (TILE_K / 4), run % (TILE_K / 4) * 4)
                   : (int2)(run % (lines / 4) * 4, run / (lines / 4));
}

/* Defines `name`_cursor, which walks along K over `lines` lines of one operand, and its two functions. */
#define DEFINE_CURSOR(name, type, lines, along_k)                                                            \
    typedef struct {                                                                                         \
        global const type *next[RUNS_PER_ITEM(lines)];                                                       \
        long run_stride, slice_stride;                                                                       \
        int lines_left;                                                                                      \
        bool is_direct;                                                                                      \
    } name##_cursor;                                                                                         \
    INLINE name##_cursor name##_open(global const type *corner, const matrix_layout layout, int lines_left)  \
    {                                                                                                        \
        name##_cursor cursor;                                                                                \
        const long other_stride = along_k ? layout.line_stride : layout.depth_stride;                        \
        cursor.run_stride = along_k ? layout.depth_stride : layout.line_stride;                              \
        cursor.slice_stride = TILE_K * layout.depth_stride;                                                  \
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
    INLINE void name##_fetch(name##_cursor *cursor, int terms_left, VECTOR(type, 4) * runs)                  \
    {                                                                                                        \
        if (cursor->is_direct && terms_left >= TILE_K) {                                                     \
            UNROLLED                                                                                         \
            for (int i = 0; i < RUNS_PER_ITEM(lines); i++) runs[i] = READ_ALIGNED(type, 4, cursor->next[i]); \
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
                runs[i] = vload4(0, items);                                                                  \
            }                                                                                                \
        }                                                                                                    \
        UNROLLED                                                                                             \
        for (int i = 0; i < RUNS_PER_ITEM(lines); i++) cursor->next[i] += cursor->slice_stride;              \
    }
DEFINE_CURSOR(b, B_T, TILE_N, B_ALONG_K)

#if READS_PATCHES
/* Patches are always fetched along K, so that a run has one corner. */
typedef struct {
    patch_reader reader;
    patch_corner corners[RUNS_PER_ITEM(TILE_M)];
    int k;
    bool is_direct;
} a_cursor;

INLINE a_cursor a_open(const patch_reader reader, int first_row, int k)
{
    a_cursor cursor = {.reader = reader, .k = k, .is_direct = patches_have_aligned_runs(&reader, 4)};
    UNROLLED
    for (int i = 0; i < RUNS_PER_ITEM(TILE_M); i++)
        cursor.corners[i] = patches_corner(&reader, first_row + place_run(i, TILE_M, true).x);
    return cursor;
}

INLINE void a_fetch(a_cursor *cursor, int terms_left, VECTOR(A_T, 4) * runs)
{
    const patch_reader *a = &cursor->reader;
    UNROLLED
    for (int i = 0; i < RUNS_PER_ITEM(TILE_M); i++) {
        const int first = place_run(i, TILE_M, true).y, count = terms_left - first;
        const patch_corner corner = cursor->corners[i];
        global const patch_term *terms = a->terms + cursor->k + first;
        if (cursor->is_direct && count >= 4) {
            runs[i] = patches_hold(a, corner, *terms)
                          ? READ_ALIGNED(A_T, 4, patches_address(a, corner, *terms))
                          : (VECTOR(A_T, 4))patches_padding(a);
        } else {
            A_T items[4];
            UNROLLED
            for (int j = 0; j < 4; j++) items[j] = j < count ? patches_element(a, corner, terms[j]) : (A_T)0;
            runs[i] = vload4(0, items);
        }
    }
    cursor->k += TILE_K;
}
#else
DEFINE_CURSOR(a, A_T, TILE_M, A_ALONG_K)
#endif

/* A slice is stored term by term, its lines adjacent. */
INLINE void store_run(local sum4 *slice, int i, int lines, bool along_k, sum4 run)
{
    const int2 at = place_run(i, lines, along_k);
    if (along_k) {
        local SUM_T *first = (local SUM_T *)(slice + at.y * PITCH(lines)) + at.x;
        first[0] = run.x;
        first[4 * PITCH(lines)] = run.y;
        first[8 * PITCH(lines)] = run.z;
        first[12 * PITCH(lines)] = run.w;
    } else {
        slice[at.y * PITCH(lines) + at.x / 4] = run;
    }
}

INLINE void multiply_slice(sum4 sums[SQUARES_M * 4][SQUARES_N], SUM_T row_sums[SQUARES_M * 4],
                           local const sum4 *a, local const sum4 *b)
{
    UNROLLED
    for (int k = 0; k < TILE_K; k++) {
        sum4 b_runs[SQUARES_N];
        UNROLLED
        for (int j = 0; j < SQUARES_N; j++) b_runs[j] = b[k * PITCH(TILE_N) + j * ITEMS_N];
        UNROLLED
        for (int i = 0; i < SQUARES_M; i++) {
            const sum4 a_run = a[k * PITCH(TILE_M) + i * ITEMS_M];
            const SUM_T a_values[4] = {a_run.x, a_run.y, a_run.z, a_run.w};
            UNROLLED
            for (int r = 0; r < 4; r++) {
                if (ROW_SUMS_FUSED) row_sums[4 * i + r] += a_values[r];
                UNROLLED
                for (int j = 0; j < SQUARES_N; j++) sums[4 * i + r][j] += a_values[r] * b_runs[j];
            }
        }
    }
}

KERNEL multiply_tiles(MATMUL_ARGUMENTS)
{
    local sum4 a_slices[2][TILE_K * PITCH(TILE_M)], b_slices[2][TILE_K * PITCH(TILE_N)];
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const int first_row = place.row * TILE_M, first_column = place.column * TILE_N;
    const uint item = get_local_id(0), patch = item / 32;
    const int x = patch % (ITEMS_N / 8) * 8 + item % 8, y = patch / (ITEMS_N / 8) * 4 + item / 8 % 4;

#if READS_PATCHES
    a_cursor a = a_open(PATCHES_OPEN(place, offsets), first_row, place.k_begin);
#else
    const reader rows_of_a = READER_OPEN(offsets);
    a_cursor a = a_open(reader_element(&rows_of_a, first_row, place.k_begin), p.a, p.m - first_row);
#endif
    const bool b_is_padded = p.b.width > 1;
    b_cursor b = b_open(OPERAND_B(offsets) + layout_offset(p.b, first_column, place.k_begin), p.b,
                        b_is_padded ? TILE_N : p.n - first_column);
    VECTOR(A_T, 4) a_runs[RUNS_PER_ITEM(TILE_M)];
    VECTOR(B_T, 4) b_runs[RUNS_PER_ITEM(TILE_N)];
    sum4 sums[SQUARES_M * 4][SQUARES_N] = {{0}};
    SUM_T row_sums[SQUARES_M * 4] = {0};

    int terms_left = place.k_end - place.k_begin;
    a_fetch(&a, terms_left, a_runs);
    b_fetch(&b, terms_left, b_runs);
    NOT_UNROLLED
    for (int side = 0; terms_left > 0; side ^= 1) {
        UNROLLED
        for (int i = 0; i < RUNS_PER_ITEM(TILE_M); i++)
            store_run(a_slices[side], i, TILE_M, A_ALONG_K, WIDEN(A_T, SUM_T, 4, a_runs[i]));
        UNROLLED
        for (int i = 0; i < RUNS_PER_ITEM(TILE_N); i++)
            store_run(b_slices[side], i, TILE_N, B_ALONG_K, WIDEN(B_T, SUM_T, 4, b_runs[i]));
        barrier(CLK_LOCAL_MEM_FENCE);
        terms_left -= TILE_K;
        a_fetch(&a, terms_left, a_runs);
        b_fetch(&b, terms_left, b_runs);
        multiply_slice(sums, row_sums, a_slices[side] + y, b_slices[side] + x);
    }

    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    UNROLLED
    for (int j = 0; j < SQUARES_N; j++) {
        const epilogue_columns columns = epilogue_load_columns(&ep, first_column + (j * ITEMS_N + x) * 4);
        UNROLLED
        for (int i = 0; i < SQUARES_M * 4; i++) {
            const epilogue_row row =
                epilogue_load_row(&ep, first_row + (i / 4 * ITEMS_M + y) * 4 + i % 4, row_sums[i]);
            sink_store(&ep, &row, &columns, sums[i][j]);
        }
    }
}
