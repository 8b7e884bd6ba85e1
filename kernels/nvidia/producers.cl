/* The warps that fill wgmma.cl's ring, one for each operand, or all four for a convolution. A buffer holds
 * PARTS times a tile of A and one of B, each a step deep.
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

INLINE uint box_bytes(bool is_a, const matmul_params p)
{
    const bool is_transposed = is_a ? A_IS_TRANSPOSED : B_IS_TRANSPOSED;
    return PARTS * (!is_transposed ? box_lines(is_a, p) : is_a ? TILE_M : TILE_N) * STEP_BYTES;
}

/* A step of a plain operand, from its line `line` on. */
INLINE void load_boxes(ring at, global const char *map, bool is_a, int line, int step, int matrix)
{
    const bool is_transposed = is_a ? A_IS_TRANSPOSED : B_IS_TRANSPOSED;
    const uint dst = buffer_address(at) + (is_a ? 0 : A_BYTES);
    UNROLLED
    for (int i = 0; is_transposed && i < (is_a ? TILE_M : TILE_N) / STRIP_LINES; i++) {
        const box_corner corner = {line * (int)sizeof(A_T) + i * STEP_BYTES, step * STEP_TERMS, matrix};
        load_box(dst + i * BLOCK_BYTES, map, corner, filled(at));
    }
    UNROLLED
    for (int part = 0; !is_transposed && part < PARTS; part++) {
        const box_corner corner = {(step * PARTS + part) * STEP_BYTES, line, matrix};
        load_box(dst + part * PART_BYTES, map, corner, filled(at));
    }
}

INLINE int matrix_at(long offset) { return (ulong)offset * sizeof(A_T) / MATRIX_UNIT_BYTES; }

/* For a plain operand, whose map is ready after the first phase of the barrier `mapped`. */
INLINE void feed_boxes(ring at, global const char *map, uint mapped, bool is_a, const matmul_params p,
                       global const char *constants_buffer)
{
    FOR_EACH_ROUND (round) {
        const tile_place place = place_turn(p, round, get_local_id(0) % 32);
        const long offset = BATCH_OFFSETS(place.batch).of[is_a ? MATMUL_A : MATMUL_B];
        barrier_wait(mapped, 0);
        FOR_EACH_TURN (turn, round) {
            const int line = from_lane(is_a ? place.row : place.column, turn) * (is_a ? TILE_M : TILE_N);
            const int matrix = from_lane(matrix_at(offset), turn),
                      end = from_lane(steps_to(place.k_end), turn);
            NOT_UNROLLED
            for (int step = from_lane(steps_to(place.k_begin), turn); step < end; step++, advance(&at)) {
                barrier_wait(drained(at), at.lap ^ 1);
                if (!is_elected()) continue;
                barrier_expect(filled(at), box_bytes(is_a, p));
                load_boxes(at, map, is_a, line, step, matrix);
            }
        }
    }
}

/* B in tensor-core tiles comes in pieces of a strip, or of half a strip where a tile can start there. */
#define PIECE_LINES (TILE_N % STRIP_LINES ? STRIP_LINES / 2 : STRIP_LINES)
#define PIECE_BYTES (PIECE_LINES * STEP_BYTES)
#define PIECES (TILE_N / PIECE_LINES)

/* Pieces past N repeat the last. */
INLINE global const char *find_piece(global const B_T *b, const matmul_params p, uint piece)
{
    const uint line = min(piece, (p.n - 1u) / PIECE_LINES) * PIECE_LINES;
    return (global const char *)(b + line / STRIP_LINES * p.b.strip_stride) + line % STRIP_LINES * STEP_BYTES;
}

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
            for (int i = 0; i < PIECES; i++) pieces[i] = find_piece(b, p, first + i);
            const int end = from_lane(steps_to(place.k_end), turn);
            NOT_UNROLLED
            for (int step = from_lane(steps_to(place.k_begin), turn); step < end; step++, advance(&at)) {
                barrier_wait(drained(at), at.lap ^ 1);
                if (!is_elected()) continue;
                barrier_expect(filled(at), PARTS * B_BYTES);
                UNROLLED
                for (int i = 0; i < PARTS * PIECES; i++) {
                    const uint to =
                        buffer_address(at) + i % PARTS * PART_BYTES + A_BYTES + i / PARTS * PIECE_BYTES;
                    global const char *from =
                        pieces[i / PARTS] + step * STRIP_STEP_BYTES + i % PARTS * BLOCK_BYTES;
                    /* With one short tile of rows, B is read once, and sets the pace. */
                    if (TILE_M == 64 && p.tiles_m == 1)
                        copy_bulk_streaming(to, from, PIECE_BYTES, filled(at));
                    else
                        copy_bulk(to, from, PIECE_BYTES, filled(at));
                }
            }
        }
    }
}

#if READS_PATCHES
/* Each work-item's copies arrive, and then each warp, for its share of B. */
#define FILLERS (PATCH_COPIERS + 4)

/* For a whole warpgroup. Its warps also share the pieces of B, or the first loads a plain one. */
INLINE void feed_patches(ring at, global const char *b_map, uint mapped, uint warp, MATMUL_ARGUMENTS)
{
    const uint b_bytes =
        B_IS_PLAIN ? (warp == 0) * box_bytes(false, p) : (PIECES + 3 - warp) / 4 * PIECE_BYTES;
    NOT_UNROLLED
    for (uint tile = 0; get_group_id(0) + tile * get_num_groups(0) < tile_count(p); tile++) {
        const tile_place place = place_turn(p, get_group_id(0), tile);
        const batch_offsets offsets = BATCH_OFFSETS(place.batch);
        const patch_copier patches = open_patch_copier(PATCHES_OPEN(place, offsets), place.row * TILE_M);
        NOT_UNROLLED
        for (int step = steps_to(place.k_begin); step < steps_to(place.k_end); step++, advance(&at)) {
            barrier_wait(drained(at), at.lap ^ 1);
            copy_patches(buffer_address(at), &patches, p, step);
            barrier_arrive_after_copies(filled(at));
            if (B_IS_PLAIN && warp == 0) barrier_wait(mapped, 0);
            if (!is_elected()) continue;
            barrier_expect(filled(at), b_bytes);
            if (B_IS_PLAIN && warp == 0)
                load_boxes(at, b_map, false, place.column * TILE_N, step, matrix_at(offsets.of[MATMUL_B]));
            UNROLLED
            for (uint i = 0; !B_IS_PLAIN && i < PIECES && i + warp < PIECES; i += 4)
                copy_bulk(buffer_address(at) + A_BYTES + (i + warp) * PIECE_BYTES,
                          find_piece(OPERAND_B(offsets), p, place.column * PIECES + i + warp) +
                              step * STRIP_STEP_BYTES,
                          PIECE_BYTES, filled(at));
        }
    }
    wait_for_all_copies();
}
#else
#define FILLERS 2
#endif

/* Patches are not written by the copy engine. */
INLINE void await_buffer(ring at)
{
    barrier_wait(filled(at), at.lap);
    if (READS_PATCHES) publish_local_stores();
}
