/* The slices of tiled.cl. A slice is SLICE_WORDS *words* of each line of a tile, stored word by word with its
 * lines adjacent. A word is one term, or four bytes.
 *
 * The other files of this folder fill and multiply slices. For each operand they define a cursor that walks
 * along K, which _open() makes; _fetch() starts to load its next slice into registers, and _store() puts that
 * in local memory. They also define SLICE_TERMS; SLICE_HEIGHT, its words with any that follow the terms; and
 * A_OFFSET(k), the element of a row at which a slice starts.
 *
 * Compile time: TILE_M, TILE_N, SLICE_WORDS, ITEMS_M, ITEMS_N. */

#define SQUARES_M (TILE_M / ITEMS_M / 4)
#define SQUARES_N (TILE_N / ITEMS_N / 4)
/* The spare vector keeps the transposing stores out of each other's banks. */
#define PITCH(lines) ((lines) / 4 + 1)
#define RUNS(lines) ((lines)*SLICE_WORDS / 4)
#define RUNS_PER_ITEM(lines) ((RUNS(lines) + GROUP_SIZE - 1) / GROUP_SIZE)

typedef VECTOR(SUM_T, 4) sum4;

/* A work-item's share of the tile, and the sums of its rows of A. */
typedef struct {
    sum4 sums[SQUARES_M * 4][SQUARES_N];
    SUM_T rows[SQUARES_M * 4];
} tile_sums;

/* The line and the word at which this work-item's i-th run of four words starts. Where a slice has fewer runs
 * than there are work-items, the spare ones repeat them. */
INLINE int2 place_run(int i, int lines, bool along_k)
{
    const uint run = ((uint)get_local_id(0) % GROUP_SIZE + i * GROUP_SIZE) % RUNS(lines);
    return along_k ? (int2)(run / (SLICE_WORDS / 4), run % (SLICE_WORDS / 4) * 4)
                   : (int2)(run % (lines / 4) * 4, run / (lines / 4));
}

INLINE local SUM_T *word_in(local sum4 *slice, int lines, int line, int word)
{
    return (local SUM_T *)(slice + word * PITCH(lines)) + line;
}

INLINE void store_run(local sum4 *slice, int i, int lines, bool along_k, sum4 run)
{
    const int2 at = place_run(i, lines, along_k);
    if (along_k) {
        local SUM_T *first = word_in(slice, lines, at.x, at.y);
        first[0] = run.x;
        first[4 * PITCH(lines)] = run.y;
        first[8 * PITCH(lines)] = run.z;
        first[12 * PITCH(lines)] = run.w;
    } else {
        slice[at.y * PITCH(lines) + at.x / 4] = run;
    }
}

/* Word k of a work-item's i-th row, and of the columns of its j-th square, given where its own lines start.
 */
INLINE SUM_T row_word(local const sum4 *a, int k, int i)
{
    const sum4 run = a[k * PITCH(TILE_M) + i / 4 * ITEMS_M];
    return i % 4 == 0 ? run.x : i % 4 == 1 ? run.y : i % 4 == 2 ? run.z : run.w;
}
INLINE sum4 column_words(local const sum4 *b, int k, int j) { return b[k * PITCH(TILE_N) + j * ITEMS_N]; }

#if READS_PATCHES
/* Patches are always fetched along K, so that a run has one corner. */
typedef struct {
    patch_reader reader;
    patch_corner corners[RUNS_PER_ITEM(TILE_M)];
    int k;
    bool is_direct;
} patch_cursor;

INLINE patch_cursor open_patch_cursor(const patch_reader reader, int first_row, int k)
{
    patch_cursor cursor = {.reader = reader, .k = k, .is_direct = patches_have_aligned_runs(&reader, 4)};
    UNROLLED
    for (int i = 0; i < RUNS_PER_ITEM(TILE_M); i++)
        cursor.corners[i] = patches_corner(&reader, first_row + place_run(i, TILE_M, true).x);
    return cursor;
}

/* Of the i-th run's line, from term `first` of the slice on. */
INLINE VECTOR(A_T, 4) read_four_terms(const patch_cursor *cursor, int i, int first, int terms_left)
{
    const patch_reader *a = &cursor->reader;
    const patch_corner corner = cursor->corners[i];
    const int count = terms_left - first;
    global const patch_term *terms = a->terms + cursor->k + first;
    if (cursor->is_direct && count >= 4) {
        return patches_hold(a, corner, *terms) ? READ_ALIGNED(A_T, 4, patches_address(a, corner, *terms))
                                               : (VECTOR(A_T, 4))patches_padding(a);
    }
    A_T items[4];
    UNROLLED
    for (int j = 0; j < 4; j++) items[j] = j < count ? patches_element(a, corner, terms[j]) : (A_T)0;
    return vload4(0, items);
}
#endif
