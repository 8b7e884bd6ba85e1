/* W8A8: what weight_producer.cl and packed_fragments.cl are to packed weights, for bytes in tensor-core
 * tiles. Per-channel scales are left to the epilogue.
 *
 * Compile time: those of activation_producer.cl, with wgmma.
 * Edges:        strips clamp to the last. */
#pragma once

#include "common/layout.cl"
#include "nvidia/mixed_input/activation_producer.cl"

#define ADDS_OFFSETS 0
#define STRIPS (TILE_N / STRIP_COLUMNS)

STATIC_ASSERT(ACTIVATIONS_BYTES + STRIPS * BLOCK_BYTES <= SLICE_BYTES && TILE_K == STEP_K,
              a_slice_holds_its_operands);
STATIC_ASSERT(FRAGMENTS == 1, a_warp_has_half_a_panel);

typedef struct {
    global const char *first_strip;
    int last_strip;
} weight_producer;

INLINE weight_producer open_weight_producer(global const char *weights, const matmul_params p, int column)
{
    return (weight_producer){weights + column / STRIP_COLUMNS * p.b.strip_stride,
                             (p.n - 1 - column) / STRIP_COLUMNS};
}

/* For one lane, which has told the barrier what to expect. */
INLINE void produce_weights(const slice_place to, const weight_producer *producer, const matmul_params p)
{
    UNROLLED
    for (int strip = 0; strip < STRIPS; strip++)
        tma_load_bulk_streaming(to.address + ACTIVATIONS_BYTES + strip * BLOCK_BYTES,
                                producer->first_strip + min(strip, producer->last_strip) * p.b.strip_stride +
                                    (ulong)slice_k(to) * STRIP_COLUMNS,
                                BLOCK_BYTES, to.barrier);
}

/* A stage's barrier also awaits the activations, so this loads the start of the stage once more. */
INLINE void await_weights(const weight_producer *producer, int k)
{
    load_acquiring((global const ulong *)(producer->first_strip + (ulong)k * STRIP_COLUMNS));
}

/* The row of the tile whose address this lane gives to ldmatrix. Its eight rows lie in different banks only
 * if every other quad takes its second column first. */
typedef uint decoder;
#define DECODER_OPEN(first_column, pair_table) open_decoder()
#define SWAPS_COLUMNS (LANE / 4 % 2)

INLINE decoder open_decoder(void)
{
    const uint quad = LANE % 8, warp = get_local_id(0) / 32 % PANEL_WARPS;
    const uint column = quad / 2 * 8 + warp * 4 + quad % 2 * 2 + (LANE / 8 + quad) % 2;
    return permuted_column(own_panel() * WEIGHT_PANEL + column);
}

typedef struct {
    struct {
        float4 scales, offsets;
    } whole;
} lane_scales;

INLINE void open_slice(decoder *d, local const char *slice) {}

INLINE lane_scales own_scales(local const char *slice, int scale_group, const decoder *d)
{
    return (lane_scales){{(float4)1}};
}

INLINE void decode_fragments(uint4 fragments[2], local const char *slice, int k, const lane_scales *group,
                             const decoder *tile_row)
{
    fragments[0] =
        load_matrices(LOCAL_ADDRESS(slice) + ACTIVATIONS_BYTES + swizzled(*tile_row, k / 16 + LANE / 16));
}
