/* Fills cpu_gemm.cl's copy of A from a convolution's patches, in one of three ways. Each fills whole tiles
 * and whole vectors, with zeros for the terms past `end`.
 *
 * Compile time: those of im2col_lanes.cl and cache_blocks.cl; READS_ACROSS, where terms have no runs. */
#if READS_PATCHES

#define VECTOR_TERMS (LANES * TERMS_PER_WORD)
#define STAGED_TERMS 256

/* It tells words.cl the type. */
#define OF_A ((operand){true})

INLINE sum_run padding_words(const patch_reader *a)
{
    sum_run words = 0;
    UNROLLED
    for (int t = 0; t < TERMS_PER_WORD; t++)
        words = with_term(words, t, WIDEN(A_T, SUM_T, 1, patches_padding(a)));
    return words;
}

#if READS_ACROSS
/* Which bits of each word are no padding. That repeats with the window, so it is found once. */
#define MOST_TAPS 49
typedef struct {
    int_run of[MOST_TAPS];
} word_masks;

INLINE void find_masks(word_masks *masks, const patch_lanes *lanes, const patch_reader *a, int k, int words)
{
    const bool is_inside =
        all(lanes_hold(lanes, a, a->terms[0]) & lanes_hold(lanes, a, a->terms[a->depth - 1]));
    NOT_UNROLLED
    for (int w = 0; w < min(words, a->layout.period); w++) {
        masks->of[w] = -1;
        if (is_inside) continue;
#if TERMS_PER_WORD == 1
        masks->of[w] = lanes_hold(lanes, a, a->terms[k + w]);
#else
        sum_run mask = 0;
        UNROLLED
        for (int t = 0; t < TERMS_PER_WORD; t++)
            mask = with_term(mask, t, as_uints(lanes_hold(lanes, a, a->terms[k + w * TERMS_PER_WORD + t])));
        masks->of[w] = as_ints(mask);
#endif
    }
}

INLINE sum_run read_spaced_word(global const A_T *stretch, global const patch_term *terms, long spacing)
{
    sum_run words = 0;
    UNROLLED
    for (int t = 0; t < TERMS_PER_WORD; t++)
        words = with_term(words, t, read_stretch(stretch + terms[t].offset, spacing));
    return words;
}

/* As read_vectors(), but a word's terms are joined before its stretches are. */
INLINE sum_run read_word_vectors(const patch_lanes *lanes, const patch_reader *a,
                                 global const patch_term *terms, bool is_plain)
{
    if (is_plain) return read_spaced_word(a->first + lanes->stretches[0].offset, terms, 1);
    sum_run words = 0;
    NOT_UNROLLED
    for (int s = 0; s < lanes->stretch_count; s++) {
        global const A_T *stretch = a->first + lanes->stretches[s].offset;
        words = with_stretch(words, lanes, s,
                             lanes->spacing == 1 ? read_spaced_word(stretch, terms, 1)
                                                 : read_spaced_word(stretch, terms, 2));
    }
    return words;
}

/* Reads up to `count` words by whole vectors, and gives how many it could. `phase` is the first one's mask.
 */
INLINE int read_masked_words(sum_run *square, const patch_lanes *lanes, const patch_reader *a,
                             const word_masks *masks, int phase, int k, int count, bool is_plain)
{
    global const patch_term *terms = a->terms + k;
    NOT_UNROLLED
    for (int i = 0; i < count; i++, phase = phase + 1 < a->layout.period ? phase + 1 : 0) {
        UNROLLED
        for (int t = 0; t < TERMS_PER_WORD; t++)
            if (!reads_vectors(lanes, terms[t].offset)) return i;
        prefetch_vectors(lanes, a, terms->offset);
        const sum_run words = read_word_vectors(lanes, a, terms, is_plain);
        terms += TERMS_PER_WORD;
#if TERMS_PER_WORD == 1
        square[i] = with_padding(a, words, masks->of[phase]);
#else
        const sum_run mask = as_uints(masks->of[phase]);
        square[i] = shifted(OF_A, (words & mask) | (padding_words(a) & ~mask));
#endif
    }
    return count;
}

INLINE sum_run read_any_word(const patch_lanes *lanes, const patch_reader *a, int k, int end)
{
    sum_run words = 0;
    NOT_UNROLLED
    for (int t = 0; t < min(TERMS_PER_WORD, end - k); t++)
        words = with_term(words, t, patch_lanes_read(lanes, a, a->terms[k + t]));
    return shifted(OF_A, words);
}

/* Without runs, vectors are read across the rows, and squares of them are transposed. */
INLINE void copy_patches(const a_copy copy, const patch_reader *a, int first_row, int rows, int k, int end)
{
    const int masked_words = a->layout.period <= MOST_TAPS ? (end - k) / TERMS_PER_WORD : 0;
    rows = (rows + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
    NOT_UNROLLED
    for (int row = 0; row < rows; row += LANES) {
        patch_lanes lanes;
        word_masks masks;
        patch_lanes_open(&lanes, a, first_row + row);
        find_masks(&masks, &lanes, a, k, masked_words);
        local sum_run *starts[LANES];
        for (int i = 0; i < LANES; i++) starts[i] = row_of(copy, row + i);
        NOT_UNROLLED
        for (int first = k, w = 0; first < end; first += VECTOR_TERMS, w += LANES) {
            const int phase = (uint)w % a->layout.period, count = clamp(masked_words - w, 0, LANES);
            sum_run square[LANES];
            int done = is_one_vector(&lanes)
                           ? read_masked_words(square, &lanes, a, &masks, phase, first, count, true)
                           : read_masked_words(square, &lanes, a, &masks, phase, first, count, false);
            NOT_UNROLLED
            for (; done < LANES; done++)
                square[done] = read_any_word(&lanes, a, first + done * TERMS_PER_WORD, end);
            transpose(square);
            UNROLLED
            for (int i = 0; i < LANES; i++)
                if (row + i < rows) *run_of(starts[i], w) = square[i];
        }
    }
}

#else
/* Where no vector of terms crosses from one pixel to another. */
INLINE void copy_whole_runs(const a_copy copy, const patch_reader *a, int row, const patch_corner *corners,
                            int k, int end)
{
    const sum_run padding = padding_words(a);
    NOT_UNROLLED
    for (int w = 0; k < end; k += VECTOR_TERMS, w += LANES) {
        const patch_term term = a->terms[k];
        local sum_run *runs = run_of(row_of(copy, row), w);
        UNROLLED
        for (int i = 0; i < TILE_ROWS; i++)
            runs[i * STEP_RUNS] =
                patches_hold(a, corners[i], term)
                    ? adjacent_words(OF_A, (global const char *)patches_address(a, corners[i], term))
                    : shifted(OF_A, padding);
    }
}

/* As a term lies in a word. */
#if TERMS_PER_WORD == 1
#define STAGED_T SUM_T
#elif TERMS_PER_WORD == 2
#define STAGED_T short
#else
#define STAGED_T uchar
#endif
typedef VECTOR(STAGED_T, 16) staged_run;
#define STAGED(type, p) (((struct __attribute__((packed)) { type run; } *)(p))->run)
DEFINE_GATHER(gather_staged, A_T, 16)

/* Writes a row's terms side by side, and up to 15 more. A window without padding has longer runs. */
INLINE void stage_terms(STAGED_T *staged, const patch_reader *a, const patch_corner corner, int k, int end)
{
    const bool is_inside =
        patches_hold(a, corner, a->terms[0]) & patches_hold(a, corner, a->terms[a->depth - 1]);
    const int run = is_inside ? a->layout.long_run_terms : a->layout.run_terms;
    NOT_UNROLLED
    for (int count = k ? run - (uint)k % run : run; k < end; staged += count, k += count, count = run) {
        const patch_term term = a->terms[k];
        const long offset = corner.offset + term.offset;
        const bool holds = is_inside || patches_hold(a, corner, term);
        count = min(count, end - k);
        NOT_UNROLLED
        for (int i = 0; i < count; i += 16) {
            const VECTOR(A_T, 16) terms =
                holds ? gather_staged(a->first + offset + i, 1, min(a->extent - offset - i, 16L))
                      : (VECTOR(A_T, 16))patches_padding(a);
            STAGED(staged_run, staged + i) = WIDEN(A_T, STAGED_T, 16, terms);
        }
    }
}

/* For runs of any length. A whole tile is staged before any is read, so that the stores have landed. */
INLINE void copy_short_runs(const a_copy copy, const patch_reader *a, int row, const patch_corner *corners,
                            int k, int end)
{
    STAGED_T staged[TILE_ROWS][STAGED_TERMS + VECTOR_TERMS + 16];
    NOT_UNROLLED
    for (int w = 0; k < end; k += STAGED_TERMS, w += STAGED_TERMS / TERMS_PER_WORD) {
        const int terms = min(STAGED_TERMS, end - k);
        NOT_UNROLLED
        for (int i = 0; i < TILE_ROWS; i++) {
            stage_terms(staged[i], a, corners[i], k, k + terms);
            UNROLLED
            for (int j = 0; j < VECTOR_TERMS; j += 16) STAGED(staged_run, staged[i] + terms + j) = 0;
        }
        NOT_UNROLLED
        for (int j = 0; j < terms; j += VECTOR_TERMS) {
            local sum_run *runs = run_of(row_of(copy, row), w + j / TERMS_PER_WORD);
            UNROLLED
            for (int i = 0; i < TILE_ROWS; i++)
                runs[i * STEP_RUNS] = shifted(OF_A, STAGED(sum_run, staged[i] + j));
        }
    }
}

INLINE void copy_patches(const a_copy copy, const patch_reader *a, int first_row, int rows, int k, int end)
{
    NOT_UNROLLED
    for (int row = 0; row < rows; row += TILE_ROWS) {
        patch_corner corners[TILE_ROWS];
        patches_corners(a, first_row + row, TILE_ROWS, corners);
        if ((a->layout.run_terms | k | end) % VECTOR_TERMS == 0)
            copy_whole_runs(copy, a, row, corners, k, end);
        else
            copy_short_runs(copy, a, row, corners, k, end);
    }
}
#endif

#endif
