/* Multiplying a tile of cpu_gemm.cl with x86's AMX, in place of vector_microkernel.cl. Each of its registers
 * holds 16 rows of 64 bytes: 0 to 3 are the quarters of the accumulators, 4 and 5 the halves of a step of A,
 * and 6 and 7 those of B.
 *
 * Compile time: those of cache_blocks.cl, for bytes.
 * Edges:        whole steps are multiplied. A is zero past its last element, and B must be readable there. */
#pragma once

#include "cpu/cache_blocks.cl"
#include "cpu/lookahead.cl"

#define HALF_ROWS 16

STATIC_ASSERT(TILE_ROWS == 2 * HALF_ROWS && STEP_WORDS == 16 && LANES == 16, the_tile_suits_amx);

#define SIGN_char "s"
#define SIGN_uchar "u"
#define ADD_PRODUCTS(acc, a, b)                                                                              \
    __asm__ volatile("tdpb" JOIN(SIGN_, A_T) JOIN(SIGN_, B_T) "d %%tmm" #b ", %%tmm" #a ", %%tmm" #acc::)
#define CLEAR(acc) __asm__ volatile("tilezero %%tmm" #acc::)
/* `pitch` counts vectors from one row to the next. */
#define ROWS_AT(first, pitch) "r"((size_t)(first)), "r"((pitch) * sizeof(acc_vec)) : "memory"
#define LOAD(to, first, pitch) __asm__ volatile("tileloadd (%0,%1), %%tmm" #to::ROWS_AT(first, pitch))
/* For rows that should not push B out of the first-level cache. */
#define STREAM(to, first, pitch) __asm__ volatile("tileloaddt1 (%0,%1), %%tmm" #to::ROWS_AT(first, pitch))
#define STORE(from, first, pitch)                                                                            \
    __asm__ volatile("tilestored %%tmm" #from ", (%0,%1)" ::ROWS_AT(first, pitch))

typedef struct {
    uchar palette, unused[15];
    ushort row_bytes[16];
    uchar rows[16];
} tile_shapes;

INLINE void open_tiles(void)
{
    tile_shapes shapes = {.palette = 1};
    for (int i = 0; i < 8; i++) shapes.row_bytes[i] = sizeof(acc_vec), shapes.rows[i] = HALF_ROWS;
    __asm__ volatile("ldtilecfg (%0)" ::"r"(&shapes) : "memory");
}

/* Otherwise the system would save the registers whenever this thread sleeps. */
INLINE void close_tiles(void) { __asm__ volatile("tilerelease" ::); }

INLINE void arrange_a(const a_copy copy, int rows, int words) {}

INLINE int short_tiles_for(int rows) { return 0; }

INLINE void multiply_tile(local acc_vec *tile, int rows, bool is_first, local const acc_vec *a, b_panel panel,
                          lookahead ahead[LOOKAHEADS])
{
    local acc_vec *const lower = tile + 2 * HALF_ROWS;
    if (is_first) {
        CLEAR(0);
        CLEAR(1);
        CLEAR(2);
        CLEAR(3);
    } else {
        STREAM(0, tile, 2);
        STREAM(1, tile + 1, 2);
        STREAM(2, lower, 2);
        STREAM(3, lower + 1, 2);
    }
    NOT_UNROLLED
    for (int left = panel.words; left > 0;
         left -= STEP_WORDS, a += TILE_ROWS, panel = panel_after(panel, STEP_WORDS)) {
        const size_t b = B_IN_PLACE ? (size_t)panel.in_place.first : (size_t)panel.copy;
        STREAM(4, a, 1);
        LOAD(6, b, 2);
        ADD_PRODUCTS(0, 4, 6);
        LOAD(7, b + sizeof(acc_vec), 2);
        ADD_PRODUCTS(1, 4, 7);
        if (rows > HALF_ROWS) {
            STREAM(5, a + HALF_ROWS, 1);
            ADD_PRODUCTS(2, 5, 6);
            ADD_PRODUCTS(3, 5, 7);
        }
        UNROLLED
        for (int i = 0; i < LOOKAHEADS; i++) take_turn(ahead + i);
    }
    STORE(0, tile, 2);
    STORE(1, tile + 1, 2);
    STORE(2, lower, 2);
    STORE(3, lower + 1, 2);
}

/* Of adjacent tiles. */
INLINE void multiply_rows(local acc_vec *tile, int rows, bool is_first, a_copy a, const b_panel panel,
                          lookahead ahead[LOOKAHEADS])
{
    NOT_UNROLLED
    for (; rows > 0; rows -= TILE_ROWS, tile += TILE_VECTORS, a = rows_from(a, TILE_ROWS))
        multiply_tile(tile, rows, is_first, a.vecs, panel, ahead);
}
