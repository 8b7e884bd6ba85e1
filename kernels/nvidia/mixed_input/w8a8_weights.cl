/* W8A8: what weight_producer.cl and packed_fragments.cl are to packed weights, for bytes in tensor-core
 * tiles. Per-channel scales are left to the epilogue.
 *
 * Compile time: those of activation_producer.cl, with wgmma.
 * Edges:        strips clamp to the last. */
#pragma once

#include "common/layout.cl"
#include "nvidia/mixed_input/activation_producer.cl"

#define STRIPS (TILE_N / STRIP_COLUMNS)
/* A copy takes a while to issue, so each strip has its own warp. */
#define WEIGHT_PRODUCERS STRIPS

STATIC_ASSERT(ACTIVATIONS_BYTES + STRIPS * BLOCK_BYTES <= STAGE_BYTES && TILE_K == STEP_K,
              a_stage_holds_its_operands);

typedef global const char *weight_producer;

INLINE weight_producer open_weight_producer(global const char *weights, const matmul_params p, int column)
{
    return weights +
           min(column / STRIP_COLUMNS + (int)PRODUCER / 32, (p.n - 1) / STRIP_COLUMNS) * p.b.strip_stride;
}

INLINE void produce_weights(uint to, uint barrier, const weight_producer *strip, const matmul_params p,
                            uint k, bool is_inside)
{
    if (PRODUCER % 32 != 0 || PRODUCER / 32 >= STRIPS) return;
    barrier_expect(barrier, BLOCK_BYTES);
    tma_load_bulk_streaming(to + ACTIVATIONS_BYTES + PRODUCER / 32 * BLOCK_BYTES,
                            *strip + (ulong)k * STRIP_COLUMNS, BLOCK_BYTES, barrier);
}

/* The row of the tile whose address this lane gives for its first fragment. */
typedef uint decoder;
#define DECODER_OPEN(first_column, pair_table) open_decoder()

INLINE decoder open_decoder(void)
{
    const uint lane = get_local_id(0) % 32, half_panel = get_local_id(0) / 32 % PANEL_WARPS;
    const uint column =
        own_panel() * WEIGHT_PANEL + 16 * half_panel + lane % 8 * 2 * FRAGMENTS + lane / 8 % 2;
    return permuted_column(column);
}

typedef struct {
    struct {
        float4 scales;
    } whole;
} lane_scales;

INLINE void open_stage(decoder *d, local const char *stage) {}

INLINE lane_scales own_scales(local const char *stage, int scale_group, const decoder *d)
{
    return (lane_scales){{(float4)1}};
}

INLINE void decode_fragments(uint4 fragments[2], local const char *stage, int k, const lane_scales *group,
                             const decoder *tile_row)
{
    /* The second fragment's columns are two further on, which puts them eight rows further. */
    UNROLLED
    for (int f = 0; f < FRAGMENTS; f++)
        fragments[f] = load_matrices(LOCAL_ADDRESS(stage) + ACTIVATIONS_BYTES +
                                     swizzled(*tile_row + 8 * f, k / 16 + get_local_id(0) % 32 / 16));
}
