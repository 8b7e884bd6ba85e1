/* mma.cl's product for compute capability 7.5, which has no cp.async and little local memory. One step of
 * both operands lies there, while the next is on its way in registers. Quantized weights are decoded between
 * the two, and each column is divided by its column scale, which the epilogue undoes.
 *
 * Compile time: those of mma_tile.cl and mma_sync.cl; B_IS_QUANTIZED, and then those of column_cursor.cl.
 * Run time:     as for mma_chunks.cl, but the rows of A are whole chunks. */

#include "nvidia/mma_chunks.cl"
#include "nvidia/mma_tile.cl"
#if B_IS_QUANTIZED
#include "operand/column_cursor.cl"
#endif

#define A_CHUNKS (TILE_M / COPY_ROWS)
#define B_CHUNKS (TILE_N / COPY_ROWS)

INLINE uint4 read_chunk(global const char *first)
{
    return READ_ALIGNED(uint, 4, (global const uint *)first);
}

INLINE void fetch_a(uint4 chunks[A_CHUNKS], const copier *from, int step)
{
    UNROLLED
    for (int i = 0; i < A_CHUNKS; i++)
        chunks[i] = step * STEP_BYTES < from->a.bytes_left ? read_chunk(from->a.chunks[i] + step * STEP_BYTES)
                                                           : (uint4)0;
}

INLINE void store_a(const uint4 chunks[A_CHUNKS], local uint4 *tile)
{
    const uint item = get_local_id(0);
    UNROLLED
    for (int i = 0; i < A_CHUNKS; i++) tile[swizzled(item / 8, item % 8) / 16 + i * GROUP_SIZE] = chunks[i];
}

#if B_IS_QUANTIZED
typedef struct {
    column_cursor column;
    float factor;
} b_step;

/* A row of a tile holds the column that layout.cl trades it with. */
INLINE b_step open_b(const packed_weights w, const matmul_params p, const tile_place place)
{
    const int traded = permuted_column(OWN_COLUMN);
    const int column = min(place.column * TILE_N + traded, p.n - 1);
    const b_step b = {open_column(w, column, place.k_begin, p.k),
                      read_column_factors(w.data, w.layout, column)};
    return b;
}

INLINE void fetch_b(b_step *b, const copier *from, int step, int k_left)
{
    fetch_column(&b->column, STEP_K, k_left);
}

INLINE uint halves_of(const b_step *b, int k)
{
    uint pair;
    __asm__("{.reg .b16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high};}"
            : "=r"(pair)
            : "f"(fetched_weight(&b->column, k) * b->factor),
              "f"(fetched_weight(&b->column, k + 1) * b->factor));
    return pair;
}

INLINE local uint4 *chunk_of(local uint4 *tile, uint k)
{
    return tile + swizzled(OWN_COLUMN, (OWN_FIRST_K + k) / 8) / 16;
}

INLINE void store_b(const b_step *b, local uint4 *tile)
{
    UNROLLED
    for (int t = 0; t < COLUMN_K; t += 8)
        *chunk_of(tile, t) =
            (uint4)(halves_of(b, t), halves_of(b, t + 2), halves_of(b, t + 4), halves_of(b, t + 6));
    NOT_UNROLLED
    for (int byte = 2 * max(b->column.k_left, 0); byte < 2 * COLUMN_K; byte++)
        ((local char *)chunk_of(tile, byte / 2))[byte % 16] = 0;
}
#else
typedef struct {
    uint4 chunks[B_CHUNKS];
} b_step;

INLINE void fetch_b(b_step *b, const copier *from, int step, int k_left)
{
    UNROLLED
    for (int i = 0; i < B_CHUNKS; i++) {
        const int byte = i * GROUP_SIZE * 16;
        b->chunks[i] = read_chunk(from->b[byte / BLOCK_BYTES] + step * STRIP_STEP_BYTES + byte % BLOCK_BYTES);
    }
}

INLINE void store_b(const b_step *b, local uint4 *tile)
{
    UNROLLED
    for (int i = 0; i < B_CHUNKS; i++) tile[get_local_id(0) + i * GROUP_SIZE] = b->chunks[i];
}
#endif

KERNEL multiply_turing(MATMUL_ARGUMENTS)
{
    local uint4 memory[STAGE_BYTES / 16] __attribute__((aligned(128)));
    const uint warp = get_local_id(0) / 32;
    const int warp_row = warp / WARPS_N * WARP_ROWS, warp_column = warp % WARPS_N * WARP_COLUMNS;
    const uint own_a = LOCAL_ADDRESS(memory) + warp_row * STEP_BYTES;
    const uint own_b = LOCAL_ADDRESS(memory) + A_BYTES + warp_column * STEP_BYTES;
    const tile_place place = place_tile(p, GROUP_INDEX);
    if (!ENTER_SEGMENT(place, place.row * TILE_M)) return;
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const copier from = COPIER_OPEN(place, offsets);
    uint4 a[A_CHUNKS];
#if B_IS_QUANTIZED
    b_step b = open_b(WEIGHTS_OPEN(), p, place);
#else
    b_step b;
#endif

    ACC_T acc[ACC_COUNT] = {0};
    int k_left = place.k_end - place.k_begin;
    fetch_a(a, &from, 0);
    fetch_b(&b, &from, 0, k_left);
    NOT_UNROLLED
    for (int next = 1; k_left > 0; next++) {
        store_a(a, memory);
        store_b(&b, memory + A_BYTES / 16);
        barrier(CLK_LOCAL_MEM_FENCE);
        k_left -= STEP_K;
        if (k_left > 0) {
            fetch_a(a, &from, next);
            fetch_b(&b, &from, next, k_left);
        }
        UNROLLED
        for (int quarter = 0; quarter < 4; quarter++) multiply_quarter(acc, own_a, own_b, quarter);
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    store_accumulators(&ep, place.row * TILE_M + warp_row, place.column * TILE_N + warp_column, acc);
}
