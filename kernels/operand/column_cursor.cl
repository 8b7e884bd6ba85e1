/* How a work-group loads a tile of packed weights that it will decode into local memory. Neighbouring
 * work-items take neighbouring lines, and each takes COLUMN_TERMS consecutive terms of a step. Nothing is
 * decoded as it is fetched, so that the loads can be in flight while the step before is multiplied.
 *
 * Compile time: those of weights.cl, with one lane; TILE_N; COLUMN_TERMS, from 4 to 64;
 *               BLOCK_TERMS, as many of those as are sure to share a block.
 * Edges:        terms past the last repeat others. */

#define COLUMN_WORDS ((COLUMN_TERMS + WORD_TERMS - 1) / WORD_TERMS)
#define OWN_LINE ((uint)get_local_id(0) % TILE_N)
#define OWN_FIRST_TERM ((uint)get_local_id(0) / TILE_N * COLUMN_TERMS)

typedef struct {
    packed_weights w;
    word_cursor top;
    global const char *records;
    uint across, next_k, last_k;

    uint k;         /* the first of the terms that were fetched */
    int terms_left; /* from there on; any further ones must be taken as zeros */
    uint low[COLUMN_WORDS], high[COLUMN_WORDS];
    stored_blocks blocks[COLUMN_TERMS / BLOCK_TERMS];
} column_cursor;

/* For a column that exists, in weights of `depth` terms. */
INLINE column_cursor open_column(const packed_weights w, uint column, int first_term, int depth)
{
    const uint across = column / w.layout.block_n;
    const column_cursor cursor = {w,
                                  find_words(w.data, w.layout, 0, column),
                                  w.data + record_offset(w.layout, 0, across),
                                  across,
                                  first_term + OWN_FIRST_TERM,
                                  depth - 1};
    return cursor;
}

/* `terms_left` count from the start of the step. */
INLINE void fetch_column(column_cursor *at, int step_terms, int terms_left)
{
    at->k = min(at->next_k, at->last_k & -COLUMN_TERMS);
    at->next_k += step_terms;
    at->terms_left = terms_left - (int)OWN_FIRST_TERM;
    UNROLLED
    for (int i = 0; i < COLUMN_WORDS; i++) {
        const word_cursor words = words_below(words_below(at->top, at->k / WORD_TERMS), i);
        at->low[i] = *(global const uint *)words.low;
        at->high[i] = HIGH_BITS ? *(global const uint *)words.high : 0;
    }
    UNROLLED
    for (int t = 0; t < COLUMN_TERMS; t += BLOCK_TERMS) {
        const uint down = (t ? min(at->k + t, at->last_k) : at->k) / at->w.layout.block_k;
        at->blocks[t / BLOCK_TERMS] = load_blocks(at->records + down * RECORD_BYTES, at->across);
    }
}

/* Half a word is moved to where the first half lies. */
INLINE uint fetched_word(const column_cursor *at, int i)
{
    const uint word = join_planes(at->low[i], at->high[i], at->k / WORD_TERMS + i);
    return COLUMN_TERMS < WORD_TERMS ? word >> at->k % WORD_TERMS / COLUMN_TERMS * term_shift(COLUMN_TERMS)
                                     : word;
}

INLINE weight_blocks fetched_block(const column_cursor *at, int term)
{
    return decode_blocks(at->blocks[term / BLOCK_TERMS], at->w.layout);
}

INLINE float fetched_weight(const column_cursor *at, int term)
{
    return term_weights(fetched_word(at, term / WORD_TERMS), term % WORD_TERMS, fetched_block(at, term),
                        at->w.book);
}
