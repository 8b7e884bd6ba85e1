/* Slices of 8-bit integers, whose words are quads of consecutive terms.
 *
 * Compile time: those of dot4.cl; A_T, B_T; A_ALONG_K and B_ALONG_K, which say in which direction memory is
 *               fetched.
 * Edges:        a slice that is partial, strided or misaligned is fetched a byte at a time, as zeros past K.
 */

#define SLICE_TERMS (4 * SLICE_WORDS)
#define SLICE_HEIGHT SLICE_WORDS
#define A_OFFSET(k) (k)

#define A_IS_SIGNED ((A_T)-1 < 0)
#define B_IS_SIGNED ((B_T)-1 < 0)
/* Flipping their top bits gives B's terms A's signedness. It moves them by 128, which the rows' sums undo. */
#define FLIPS_B (!DOT4_MIXES_SIGNS && A_IS_SIGNED != B_IS_SIGNED)

/* A run is fetched as four *pieces* of four bytes: 16 terms of a line, or else four lines of four terms. */
typedef struct {
    global const uchar *next;
    uint4 pieces;
} byte_run;

typedef struct {
    long line_stride, depth_stride;
    int lines_left;
    bool has_pieces, has_runs; /* that are whole and aligned */
} byte_walk;

INLINE byte_walk open_runs(byte_run *runs, global const uchar *corner, const matrix_layout layout,
                           int lines_left, int lines, bool along_k)
{
    UNROLLED
    for (int i = 0; i < RUNS_PER_ITEM(lines); i++) {
        const int2 at = place_run(i, lines, along_k);
        runs[i].next =
            corner + min(at.x, lines_left - 1) * layout.line_stride + 4 * at.y * layout.depth_stride;
    }
    const size_t starts = (size_t)corner | (along_k ? layout.line_stride : layout.depth_stride);
    const bool is_dense = along_k ? layout.depth_stride == 1 : layout.line_stride == 1 && lines_left >= lines;
    const byte_walk walk = {layout.line_stride, layout.depth_stride, lines_left,
                            is_dense && IS_ALIGNED(starts, 4), is_dense && along_k && IS_ALIGNED(starts, 16)};
    return walk;
}

INLINE uint4 read_pieces(global const uchar *first, long stride)
{
    uint pieces[4];
    UNROLLED
    for (int j = 0; j < 4; j++) pieces[j] = READ_ALIGNED(uint, 1, (global const uint *)(first + j * stride));
    return vload4(0, pieces);
}

/* The last line and term that exist count from the run's first. Addresses are clamped to them, since a branch
 * for each byte takes some compilers many seconds. */
INLINE uint4 gather_pieces(global const uchar *first, const byte_walk walk, int last_line, int last_term,
                           bool along_k)
{
    uint pieces[4] = {0};
    UNROLLED
    for (int byte = 0; byte < 16; byte++) {
        const int line = along_k ? 0 : min(byte % 4, last_line), term = along_k ? byte : byte / 4;
        const uint value = first[line * walk.line_stride + min(term, last_term) * walk.depth_stride];
        pieces[byte / 4] |= (value & -(term <= last_term)) << byte % 4 * 8;
    }
    return vload4(0, pieces);
}

INLINE void fetch_runs(byte_run *runs, const byte_walk walk, int terms_left, int lines, bool along_k)
{
    UNROLLED
    for (int i = 0; i < RUNS_PER_ITEM(lines); i++) {
        global const uchar *first = runs[i].next;
        const int2 at = place_run(i, lines, along_k);
        uint4 pieces = 0;
        if (along_k && walk.has_runs && terms_left >= SLICE_TERMS)
            pieces = READ_ALIGNED(uint, 4, (global const uint *)first);
        else if (walk.has_pieces && terms_left >= SLICE_TERMS)
            pieces = read_pieces(first, along_k ? 4 : walk.depth_stride);
        else if (terms_left > 0)
            pieces = gather_pieces(first, walk, max(walk.lines_left - 1 - at.x, 0), terms_left - 1 - 4 * at.y,
                                   along_k);
        runs[i].pieces = pieces;
        runs[i].next = first + SLICE_TERMS * walk.depth_stride;
    }
}

/* Byte j of word i becomes byte i of word j. */
INLINE uint4 transpose_bytes(uint4 words)
{
    const uint4 pairs =
        (uint4)((words.xy & 0xFFFF) | words.zw << 16, words.xy >> 16 | (words.zw & 0xFFFF0000));
    const uint2 even = (pairs.xz & 0x00FF00FF) | (pairs.yw << 8 & 0xFF00FF00);
    const uint2 odd = (pairs.xz >> 8 & 0x00FF00FF) | (pairs.yw & 0xFF00FF00);
    return (uint4)(even.x, odd.x, even.y, odd.y);
}

INLINE void store_runs(local sum4 *slice, const byte_run *runs, uint flipped_bits, int lines, bool along_k)
{
    UNROLLED
    for (int i = 0; i < RUNS_PER_ITEM(lines); i++) {
        const uint4 quads = along_k ? runs[i].pieces : transpose_bytes(runs[i].pieces);
        store_run(slice, i, lines, along_k, quads ^ flipped_bits);
    }
}

#define DEFINE_CURSOR(name, type, lines, along_k)                                                            \
    typedef struct {                                                                                         \
        byte_run runs[RUNS_PER_ITEM(lines)];                                                                 \
        byte_walk walk;                                                                                      \
    } name##_cursor;                                                                                         \
    INLINE name##_cursor name##_open(global const type *corner, const matrix_layout layout, int lines_left)  \
    {                                                                                                        \
        name##_cursor cursor;                                                                                \
        cursor.walk =                                                                                        \
            open_runs(cursor.runs, (global const uchar *)corner, layout, lines_left, lines, along_k);        \
        return cursor;                                                                                       \
    }                                                                                                        \
    INLINE void name##_fetch(name##_cursor *cursor, int terms_left)                                          \
    {                                                                                                        \
        fetch_runs(cursor->runs, cursor->walk, terms_left, lines, along_k);                                  \
    }
DEFINE_CURSOR(b, B_T, TILE_N, B_ALONG_K)

#if READS_PATCHES
typedef struct {
    patch_cursor patches;
    byte_run runs[RUNS_PER_ITEM(TILE_M)];
} a_cursor;

INLINE void a_fetch(a_cursor *a, int terms_left)
{
    const patch_reader *x = &a->patches.reader;
    UNROLLED
    for (int i = 0; i < RUNS_PER_ITEM(TILE_M); i++) {
        const int first = 4 * place_run(i, TILE_M, true).y;
        if (patches_have_aligned_runs(x, 16) && terms_left - first >= 16) {
            const patch_corner corner = a->patches.corners[i];
            const patch_term term = x->terms[a->patches.k + first];
            a->runs[i].pieces =
                patches_hold(x, corner, term)
                    ? READ_ALIGNED(uint, 4, (global const uint *)patches_address(x, corner, term))
                    : (uint4)((uchar)patches_padding(x) * EACH_BYTE);
            continue;
        }
        uint pieces[4];
        UNROLLED
        for (int j = 0; j < 4; j++)
            pieces[j] = as_uint(read_four_terms(&a->patches, i, first + 4 * j, terms_left));
        a->runs[i].pieces = vload4(0, pieces);
    }
    a->patches.k += SLICE_TERMS;
}
#else
DEFINE_CURSOR(a, A_T, TILE_M, A_ALONG_K)
#endif

INLINE void a_store(const a_cursor *a, local sum4 *slice)
{
    store_runs(slice, a->runs, 0, TILE_M, A_ALONG_K);
}

INLINE void b_store(const b_cursor *b, local sum4 *slice)
{
    store_runs(slice, b->runs, FLIPS_B ? 0x80 * EACH_BYTE : 0, TILE_N, B_ALONG_K);
}

INLINE void multiply_slices(tile_sums *own, local const sum4 *a, local const sum4 *b)
{
    UNROLLED_DOTS
    for (int k = 0; k < SLICE_WORDS; k++) {
        UNROLLED
        for (int i = 0; i < SQUARES_M * 4; i++) {
            const uint quad = row_word(a, k, i);
            if (ROW_SUMS_FUSED || FLIPS_B)
                own->rows[i] = add_dot4(own->rows[i], quad, A_IS_SIGNED, EACH_BYTE, A_IS_SIGNED);
            UNROLLED
            for (int j = 0; j < SQUARES_N; j++)
                own->sums[i][j] = add_dots4(own->sums[i][j], quad, A_IS_SIGNED, column_words(b, k, j),
                                            B_IS_SIGNED != FLIPS_B);
        }
    }
}

INLINE sum4 finished_sums(const tile_sums *own, int i, int j)
{
    return own->sums[i][j] + (!FLIPS_B ? 0 : B_IS_SIGNED ? -128 : 128) * own->rows[i];
}
