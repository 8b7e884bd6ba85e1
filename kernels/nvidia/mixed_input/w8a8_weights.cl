/* What weight_producer.cl and packed_fragments.cl are to packed weights, for bytes in tensor-core tiles.
 * Their scales are left to the epilogue.
 *
 * Compile time: those of activation_producer.cl, with wgmma.
 * Edges:        strips clamp to the last. */

#define STRIPS (TILE_N / STRIP_LINES)
/* A copy takes a while to issue, so each strip has its own warp. */
#define WEIGHT_FEEDERS STRIPS

STATIC_ASSERT(ROWS_BYTES + STRIPS * BLOCK_BYTES <= BUFFER_BYTES && TILE_K == STEP_TERMS,
              a_buffer_holds_its_terms);

typedef global const char *weight_feed;

INLINE weight_feed open_weight_feed(global const char *weights, const matmul_params p, int column)
{
    return weights + min(column / STRIP_LINES + (int)FEEDER / 32, (p.n - 1) / STRIP_LINES) * p.b.strip_stride;
}

INLINE void feed_weights(uint to, uint barrier, const weight_feed *strip, const matmul_params p, uint k,
                         bool is_inside)
{
    if (FEEDER % 32 != 0 || FEEDER / 32 >= STRIPS) return;
    barrier_expect(barrier, BLOCK_BYTES);
    copy_bulk_streaming(to + ROWS_BYTES + FEEDER / 32 * BLOCK_BYTES, *strip + (ulong)k * STRIP_LINES,
                        BLOCK_BYTES, barrier);
}

/* The line of the tile whose address this lane gives for its first fragment. */
typedef uint decoder;
#define DECODER_OPEN(first_column, pair_table) open_decoder()

INLINE decoder open_decoder(void)
{
    const uint lane = get_local_id(0) % 32, half_panel = get_local_id(0) / 32 % PANEL_WARPS;
    const uint column =
        own_panel() * WEIGHT_PANEL + 16 * half_panel + lane % 8 * 2 * FRAGMENTS + lane / 8 % 2;
    return traded_line(column);
}

typedef struct {
    float4 scales;
} weight_blocks;

INLINE weight_blocks own_blocks(local const char *buffer, int span, const decoder *d)
{
    return (weight_blocks){(float4)1};
}

INLINE void decode_fragments(uint4 fragments[2], local const char *buffer, int term,
                             const weight_blocks *blocks, const decoder *line)
{
    /* The second fragment's columns are two further on, which puts them eight lines further. */
    UNROLLED
    for (int f = 0; f < FRAGMENTS; f++)
        fragments[f] = load_matrices(LOCAL_ADDRESS(buffer) + ROWS_BYTES +
                                     swizzled(*line + 8 * f, term / 16 + get_local_id(0) % 32 / 16));
}
