/* The warps that fill wgmma.cl's ring, one for each operand. A buffer holds PARTS times a tile of A and one
 * of B, each a step deep.
 *
 * Compile time: TILE_M, TILE_N, PARTS, B_IS_PLAIN, and those of hopper.cl. */

#define A_BYTES (TILE_M * STEP_BYTES)
#define B_BYTES (TILE_N * STEP_BYTES)
#define PART_BYTES (A_BYTES + B_BYTES)
#define BUFFER_BYTES (PARTS * PART_BYTES)

INLINE uint buffer_address(ring at) { return at.base + at.buffer * BUFFER_BYTES; }

/* The copy engine takes longer over lines that are missing than over real ones, so a box has no more than the
 * matrix. The rest of the tile then holds anything, and its sums are dropped. */
INLINE int box_lines(bool is_a, const matmul_params p) { return is_a ? min(p.m, TILE_M) : min(p.n, TILE_N); }

/* For a whole warp. `draft` is local memory of its own. */
INLINE void map_operand(global char *map, local uint *draft, global const char *matrices, bool is_a,
                        const matmul_params p)
{
    const matrix_layout layout = is_a ? p.a : p.b;
    const int lines = is_a ? p.m : p.n, size = sizeof(A_T);
    const boxed_matrix upright = {matrices,   PARTS == 1 ? p.k * size : steps_to(p.k) * PARTS * STEP_BYTES,
                                  lines,      layout.line_stride * size,
                                  STEP_BYTES, box_lines(is_a, p),
                                  true};
    const boxed_matrix transposed = {matrices,   lines * size, p.k, layout.depth_stride * size,
                                     STEP_BYTES, STEP_TERMS,   true};
    map_matrix(map, draft, (is_a ? A_IS_TRANSPOSED : B_IS_TRANSPOSED) ? transposed : upright);
}

/* For a plain operand, whose map is ready after the first phase of the barrier `mapped`. */
INLINE void feed_boxes(ring at, global const char *map, uint mapped, bool is_a, const matmul_params p,
                       global const char *constants_buffer)
{
    const bool is_transposed = is_a ? A_IS_TRANSPOSED : B_IS_TRANSPOSED;
    const int tile_lines = is_a ? TILE_M : TILE_N, size = sizeof(A_T);
    FOR_EACH_ROUND (round) {
        const tile_place place = place_turn(p, round, get_local_id(0) % 32);
        const long offset = BATCH_OFFSETS(place.batch).of[is_a ? MATMUL_A : MATMUL_B];
        barrier_wait(mapped, 0);
        FOR_EACH_TURN (turn, round) {
            const int line = from_lane(is_a ? place.row : place.column, turn) * tile_lines;
            const int matrix = from_lane((ulong)offset * size / MATRIX_UNIT_BYTES, turn);
            const int end = from_lane(steps_to(place.k_end), turn);
            NOT_UNROLLED
            for (int step = from_lane(steps_to(place.k_begin), turn); step < end; step++, advance(&at)) {
                const uint dst = buffer_address(at) + (is_a ? 0 : A_BYTES);
                barrier_wait(drained(at), at.lap ^ 1);
                if (!is_elected()) continue;
                barrier_expect(filled(at),
                               PARTS * (is_transposed ? tile_lines : box_lines(is_a, p)) * STEP_BYTES);
                UNROLLED
                for (int i = 0; is_transposed && i < tile_lines / STRIP_LINES; i++) {
                    const box_corner corner = {line * size + i * STEP_BYTES, step * STEP_TERMS, matrix};
                    load_box(dst + i * BLOCK_BYTES, map, corner, filled(at));
                }
                UNROLLED
                for (int part = 0; !is_transposed && part < PARTS; part++) {
                    const box_corner corner = {(step * PARTS + part) * STEP_BYTES, line, matrix};
                    load_box(dst + part * PART_BYTES, map, corner, filled(at));
                }
            }
        }
    }
}

/* B in tensor-core tiles comes in pieces of a strip, or of half a strip where a tile can start there. */
#define PIECE_LINES (TILE_N % STRIP_LINES ? STRIP_LINES / 2 : STRIP_LINES)
#define PIECE_BYTES (PIECE_LINES * STEP_BYTES)
#define PIECES (TILE_N / PIECE_LINES)

/* Pieces past N repeat the last. */
INLINE void feed_strips(ring at, global const char *b_buffer, const matmul_params p,
                        global const char *constants_buffer)
{
    FOR_EACH_ROUND (round) {
        const tile_place place = place_turn(p, round, get_local_id(0) % 32);
        const uint2 matrix = as_uint2((ulong)OPERAND_B(BATCH_OFFSETS(place.batch)));
        FOR_EACH_TURN (turn, round) {
            global const B_T *b =
                (global const B_T *)as_ulong((uint2)(from_lane(matrix.x, turn), from_lane(matrix.y, turn)));
            const uint first = from_lane(place.column, turn) * PIECES;
            global const char *pieces[PIECES];
            UNROLLED
            for (int i = 0; i < PIECES; i++) {
                const uint line = min(first + i, (p.n - 1u) / PIECE_LINES) * PIECE_LINES;
                pieces[i] = (global const char *)(b + line / STRIP_LINES * p.b.strip_stride) +
                            line % STRIP_LINES * STEP_BYTES;
            }
            const int end = from_lane(steps_to(place.k_end), turn);
            NOT_UNROLLED
            for (int step = from_lane(steps_to(place.k_begin), turn); step < end; step++, advance(&at)) {
                barrier_wait(drained(at), at.lap ^ 1);
                if (!is_elected()) continue;
                barrier_expect(filled(at), PARTS * B_BYTES);
                UNROLLED
                for (int i = 0; i < PARTS * PIECES; i++)
                    copy_bulk(buffer_address(at) + i % PARTS * PART_BYTES + A_BYTES + i / PARTS * PIECE_BYTES,
                              pieces[i / PARTS] + step * STRIP_STEP_BYTES + i % PARTS * BLOCK_BYTES,
                              PIECE_BYTES, filled(at));
            }
        }
    }
}
