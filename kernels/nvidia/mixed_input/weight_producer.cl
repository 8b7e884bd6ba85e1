/* The rest of a buffer of mixed_input.cl, for the weights of weights.cl, and how it is filled: each plane's
 * panels, and then a record for each panel and span.
 *
 * Compile time: those of weights.cl and activation_producer.cl; BLOCK_SPANS, or 0 where a block is all of K.
 * Edges:        words past K or N are zero, and so are records past K. */

#define PLANE_BYTES(bits) (TILE_K * (bits) / 8 * WEIGHT_PANEL)
#define HIGH_PLANE_AT (ROWS_BYTES + PANELS * PLANE_BYTES(LOW_BITS))
#define RECORDS_AT (HIGH_PLANE_AT + PANELS * PLANE_BYTES(HIGH_BITS))
#define RECORD_CHUNKS (PANELS * SPANS * RECORD_BYTES / 16)
#define WEIGHT_FEEDERS FEEDERS

STATIC_ASSERT(RECORDS_AT + 16 * RECORD_CHUNKS <= BUFFER_BYTES, a_buffer_holds_its_terms);

/* Where lanes take runs, those of a quad read the same columns of four. This keeps them in different banks.
 */
INLINE uint place_in_plane(uint byte, int plane_bits)
{
    const uint run = byte / ROW_BYTES * rows_sharing(plane_bits) * WORD_TERMS / 8;
    return TAKES_RUNS ? byte ^ run % 4 * 32 : byte;
}

/* A feeder's chunks at the start of K. Its instructions take time from the tensor cores, so all that can be
 * is worked out once. */
typedef struct {
    global const char *low, *high, *records[TURNS(RECORD_CHUNKS)];
    int last_panel;
} weight_feed;

INLINE weight_feed open_weight_feed(global const char *weights, const matmul_params p, int column)
{
    const word_cursor words = find_words(weights, p.weights, 0, column);
    weight_feed feed = {words.low + FEEDER * 16, words.high + FEEDER * 16,
                        .last_panel = (uint)(p.n - 1 - column) / WEIGHT_PANEL};
    UNROLLED
    for (uint turn = 0, byte = FEEDER * 16; turn < TURNS(RECORD_CHUNKS); turn++, byte += FEEDERS * 16) {
        const uint panel = min((int)(byte / (SPANS * (uint)RECORD_BYTES)), feed.last_panel);
        feed.records[turn] =
            weights + record_offset(p.weights, 0, column + panel * WEIGHT_PANEL) + byte % RECORD_BYTES;
    }
    return feed;
}

INLINE void feed_plane(uint to, global const char *words, int plane_bits, int last_panel,
                       const matmul_params p, uint k, bool is_inside)
{
    /* The words are padded to a multiple of 64 terms. */
    const int bytes = PLANE_BYTES(plane_bits), bytes_left = p.k - k > 64 ? bytes : bytes / (TILE_K / 64);
    words += (ulong)k * (plane_bits * WEIGHT_PANEL / 8);
    UNROLLED
    for (int i = 0; i < PANELS; i++, words += plane_offset(p.weights, plane_bits, 0, WEIGHT_PANEL)) {
        FOR_OWN_CHUNKS (turn, chunk, bytes / 16)
            copy_chunk(to + i * bytes + place_in_plane(16 * chunk, plane_bits), words + turn * FEEDERS * 16,
                       is_inside, i > last_panel ? 0 : bytes_left - 16 * (int)chunk);
    }
}

/* The feeders arrive at the barrier when these copies, and any of theirs before, are done. */
INLINE void feed_weights(uint to, uint barrier, const weight_feed *feed, const matmul_params p, uint k,
                         bool is_inside)
{
    feed_plane(to + ROWS_BYTES, feed->low, LOW_BITS, feed->last_panel, p, k, is_inside);
    if (HIGH_BITS) feed_plane(to + HIGH_PLANE_AT, feed->high, HIGH_BITS, feed->last_panel, p, k, is_inside);
    FOR_OWN_CHUNKS (turn, chunk, RECORD_CHUNKS) {
        const uint span = chunk / (RECORD_BYTES / 16) % SPANS;
        const ulong block = BLOCK_SPANS ? (k / SPAN_TERMS + span) / max(BLOCK_SPANS, 1) : 0;
        copy_chunk(to + RECORDS_AT + 16 * chunk, feed->records[turn] + block * RECORD_BYTES, is_inside,
                   k + span * SPAN_TERMS < p.k ? 16 : 0);
    }
    barrier_arrive_after_copies(barrier);
}
