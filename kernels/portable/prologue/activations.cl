/* Makes a layer's float activations ready for its product: puts K in the weights' order, divides them by the
 * input scale, rotates and quantizes them, and writes them without gaps. A work-group takes up to ROW_BLOCKS
 * blocks of one row.
 *
 * Compile time: SRC_T, DST_T, REAL_T, and those of codec.cl, activation_codes.cl, and q8_block.cl or
 *               activation_tiles.cl; PIECE_K; GATHERS, unless each piece is whole, aligned, and neither
 *               reordered nor divided; ROTATION, or 0, and with it WINDOW_K, a multiple of 1024;
 *               QUANTIZES, with a scale for each block, which is NaN if the block is not finite;
 *               IS_SYMMETRIC, where those scales are dynamic, and levels are rounded to even;
 *               IS_BLOCK_SCALED, where the row counts as one block, and CHOOSER gives each piece a scale for
 *               codes of the kind LEVELS; ACTIVATIONS_LAYOUT, what it writes. Floats are those that any codes
 *               stand for; NORMALIZES those floats into float16's range, and writes the row's scale;
 *               WRITES_TOKEN_SCALES, those of codes that have no others. */

#include "operand/activation_codes.cl"
#include "formats/choosers.cl"
#include "portable/prologue/quant_arguments.cl"
#if ACTIVATIONS_LAYOUT == ACTIVATIONS_AS_Q8_BLOCKS
#include "operand/q8_block.cl"
#elif ACTIVATIONS_LAYOUT == ACTIVATIONS_AS_TILES
#include "operand/activation_tiles.cl"
#endif
#if ROTATION
#include "portable/prologue/hadamard.cl"
#else
typedef VECTOR(REAL_T, 8) real_vec;
#endif

#define HAS_TENSOR_SCALE (IS_BLOCK_SCALED && CHOOSER == CHOOSER_NVFP4)
#define FINDS_LARGEST (NORMALIZES || HAS_TENSOR_SCALE || (QUANTIZES && !IS_BLOCK_SCALED))

#if GATHERS
#define FOR_EACH_VECTOR(vec)                                                                                 \
    NOT_UNROLLED                                                                                             \
    for (int vec = 0; vec < PIECE_K; vec += 8)
#else
#define FOR_EACH_VECTOR(vec)                                                                                 \
    UNROLLED                                                                                                 \
    for (int vec = 0; vec < PIECE_K; vec += 8)
#endif

DEFINE_GATHER(gather_src, SRC_T, 8)
DEFINE_GATHER(gather_divisors, float, 8)
DEFINE_SCATTER(scatter_dst, DST_T, 8)
DEFINE_SCATTER(scatter_codes, uchar, 8)

typedef struct {
    global const SRC_T *elements;
    long stride;
    global const int *order;
    global const float *divisors; /* in that order already */
    local REAL_T *window;         /* of rotated elements */
    int window_k;                 /* its first */
} input_row;

/* The `count` elements from k on, then zeros. */
INLINE real_vec read_source(const input_row row, const activations_params p, int k, int count)
{
    if (!GATHERS) return WIDEN(SRC_T, REAL_T, 8, READ_ALIGNED(SRC_T, 8, row.elements + k));
    VECTOR(SRC_T, 8) stored;
    if (ROTATION || p.order_at < 0) {
        stored = gather_src(row.elements + k * row.stride, row.stride, count);
    } else {
        SRC_T items[8];
        UNROLLED
        for (int i = 0; i < 8; i++)
            items[i] = i < count ? row.elements[row.order[k + i] * row.stride] : (SRC_T)0;
        stored = vload8(0, items);
    }
    const real_vec x = WIDEN(SRC_T, REAL_T, 8, stored);
    if (p.divisors_at < 0) return x;
    const float8 given = gather_divisors(row.divisors + k, 1, count),
                 divisors = given == 0.0f ? (float8)1 : given;
    return sizeof(REAL_T) == sizeof(float) ? CONVERT(REAL_T, 8)(quotient_8(convert_float8(x), divisors))
                                           : x / CONVERT(REAL_T, 8)(divisors);
}

INLINE real_vec read_elements(const input_row row, const activations_params p, int k, int count)
{
#if ROTATION
    return read_window(row.window, k - row.window_k, count, !GATHERS);
#else
    return read_source(row, p, k, count);
#endif
}

/* A work-group's share of a row, as *pieces* of up to PIECE_K that lie in one block. */
typedef struct {
    int first_block, blocks, block_pieces;
} row_segment;

/* Without a rotation, all pieces are taken at once. */
#define SEGMENT_PIECES (segment.blocks * segment.block_pieces)
#define WINDOW_PIECES (WINDOW_K / PIECE_K)
#define WINDOW_END(first) (ROTATION ? min((first) + WINDOW_PIECES, SEGMENT_PIECES) : SEGMENT_PIECES)
#define FOR_EACH_WINDOW(first)                                                                               \
    for (int first = 0; first < (ROTATION ? SEGMENT_PIECES : 1); first += WINDOW_PIECES)
#define FOR_EACH_PIECE(index, first)                                                                         \
    NOT_UNROLLED                                                                                             \
    for (int index = first + get_local_id(0); index < WINDOW_END(first); index += GROUP_SIZE)

typedef struct {
    int block;    /* within the share */
    int k, to_go; /* its first k, and the elements from there to the end of the block or the row */
} row_piece;

INLINE row_piece place_piece(const row_segment segment, const activations_params p, uint index)
{
    const int block = p.blocks == 1 ? 0 : index / segment.block_pieces,
              within = PIECE_K * (index - block * segment.block_pieces);
    const int first = (segment.first_block + block) * p.block;
    const row_piece piece = {block, first + within, min(p.block, p.k - first) - within};
    return piece;
}

/* Rotates the elements of a window's pieces, unless it is the only one, and an earlier pass has. */
INLINE void fill_window(input_row *row, const row_segment segment, const activations_params p,
                        int first_piece, bool is_second_pass)
{
#if ROTATION
    const row_piece last = place_piece(segment, p, WINDOW_END(first_piece) - 1);
    const int first = place_piece(segment, p, first_piece).k & -WINDOW_ALIGNMENT,
              end = (last.k + min(last.to_go, PIECE_K) + WINDOW_ALIGNMENT - 1) & -WINDOW_ALIGNMENT;
    const int length = is_second_pass && SEGMENT_PIECES <= WINDOW_PIECES ? 0 : max(end - first, 0);
    row->window_k = first;
    window_barrier();
    NOT_UNROLLED
    for (int at = get_local_id(0) * LINE_K; at < length; at += GROUP_SIZE * LINE_K) {
        real_vec line[LINE_K / 8];
        UNROLLED
        for (int i = 0; i < LINE_K / 8; i++) {
            const int k = first + at + 8 * i;
            line[i] = ROTATION >= LINE_K ? read_source(*row, p, k, 8)
                      : k < p.k          ? read_source(*row, p, k, p.k - k)
                                         : 0;
        }
        rotate_line(row->window, at, line);
    }
    rotate_columns(row->window, length);
#endif
}

INLINE uint largest_of_piece(const input_row row, const activations_params p, const row_piece piece)
{
    uint bits = 0;
    FOR_EACH_VECTOR (vec)
        bits = max(
            bits, largest_magnitude(convert_float8(read_elements(row, p, piece.k + vec, piece.to_go - vec))));
    return bits;
}

/* `together` neighbouring work-items, a power of two, call this for one place. */
INLINE void raise_to(local uint *largest, uint bits, uint together)
{
#if PTX
    together = min(together, 32u);
    const uint lane = get_local_id(0) % 32, lanes = 0xFFFFFFFFu >> (32 - together) << (lane & -together);
    if (together == 32) {
        __asm__ volatile("redux.sync.max.u32 %0, %0, 0xffffffff;" : "+r"(bits));
    } else {
        for (uint other, step = 1; step < together; step *= 2, bits = max(bits, other))
            __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, %3;"
                             : "=r"(other)
                             : "r"(bits), "r"(step), "r"(lanes));
    }
    if (lane & (together - 1)) return;
#endif
    if (GROUP_SIZE > 1)
        atomic_max(largest, bits);
    else
        *largest = max(*largest, bits);
}

/* The largest magnitude of each block and, after them, of all. */
INLINE void find_largest(local uint *largest, input_row row, const row_segment segment,
                         const activations_params p)
{
    NOT_UNROLLED
    for (int i = get_local_id(0); i <= segment.blocks; i += GROUP_SIZE) largest[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint own = 0;
    FOR_EACH_WINDOW (first) {
        fill_window(&row, segment, p, first, false);
        FOR_EACH_PIECE (index, first) {
            const row_piece piece = place_piece(segment, p, index);
            const uint bits = piece.to_go > 0 ? largest_of_piece(row, p, piece) : 0;
            if (p.blocks > 1)
                raise_to(largest + piece.block, bits, segment.block_pieces & -segment.block_pieces);
            own = max(own, bits);
        }
    }
    if (NORMALIZES || p.blocks == 1) raise_to(largest + segment.blocks, own, GROUP_SIZE);
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE qparams block_qparams(uint largest, float tensor_scale, const activations_params p)
{
    qparams chosen = {NAN};
    if (largest >= 0x7F800000u) return chosen;
#if IS_BLOCK_SCALED
    chooser_params chooser = p.chooser;
    chooser.chooser = CHOOSER, chooser.tensor_scale = tensor_scale;
    const value_range range = {.peak = as_float(largest)};
    chosen = choose_qparams(range, chooser);
    /* A normal power of two has an exact reciprocal, which spares the divisions. */
    if (CHOOSER == CHOOSER_MICROSCALING && chosen.scale >= FLT_MIN)
        chosen.multiplier = as_float(RECIPROCAL_BITS - as_uint(chosen.scale));
#else
    chosen.scale = p.largest_level == 0 ? p.codec.scale : scale_for(largest, p.largest_level);
#endif
    return chosen;
}

/* Returns the low bytes of the codes, and replaces x by what they stand for. */
INLINE uchar8 round_by_codec(float8 *x, const qparams chosen, codec_params codec, global const codebook *book)
{
    codec.type.kind = LEVELS;
    if (IS_BLOCK_SCALED) codec.type.rounding = ROUNDS_TO_EVEN, codec.zero_point = codec.offset = 0;
    const bool multiplies = HAS_TENSOR_SCALE || chosen.multiplier != 0;
    lane_qparams with;
    float reals[CODEC_LANES];
    int codes[CODEC_LANES];
    FOR_EACH_LANE (i) with.scales[i] = multiplies ? chosen.multiplier : chosen.scale;
    FOR_EACH_LANE (i) with.zero_points[i] = codec.zero_point, with.offsets[i] = codec.offset;
    vstore8(*x, 0, reals);
    encode(codes, reals, &with, multiplies, codec.type, book);
    FOR_EACH_LANE (i) with.scales[i] = chosen.scale;
    decode(reals, codes, &with, codec.type, book);
    *x = vload8(0, reals);
    return convert_uchar8(vload8(0, codes));
}

#if ACTIVATIONS_LAYOUT == ACTIVATIONS_AS_TILES
INLINE void write_to_tile(global char *tiles, const activations_params p, uint index, uint k,
                          const uchar8 codes[4], float scale)
{
    const uint row = index % p.matrix_rows, tiles_m = (p.matrix_rows + TILE_M - 1) / TILE_M;
    const ulong tile_row = (ulong)(index / p.matrix_rows) * tiles_m + row / TILE_M;
    write_code_piece(tiles + activation_tile_offset(tile_row, k, p.k), row % TILE_M, k, codes, scale);
}
#endif

/* Floats are multiplied by `factor`. */
INLINE void write_piece(global char *dst_rows, uint index, const input_row row, const row_piece piece,
                        const qparams chosen, float factor, const activations_params p,
                        global const codebook *book)
{
    global DST_T *dst = (global DST_T *)dst_rows + (long)index * p.k + piece.k;
    const float scale = chosen.scale;
    const divisor by = divisor_of(scale);
    uchar8 codes[PIECE_K / 8];
    FOR_EACH_VECTOR (vec) {
        const int count = GATHERS ? piece.to_go - vec : 8;
        real_vec x = read_elements(row, p, piece.k + vec, count);
#if IS_SYMMETRIC && CODES_ARE_FLOATS
        x = WIDEN(CODE_T, float, 8, codes[vec / 8] = activation_codes(x, by)) * scale;
#elif IS_SYMMETRIC
        x = convert_float8(as_char8(codes[vec / 8] = activation_codes(x, by))) * scale;
#elif QUANTIZES
        codes[vec / 8] = round_by_codec(&x, chosen, p.codec, book);
#endif
#if ACTIVATIONS_LAYOUT == ACTIVATIONS_AS_Q8_BLOCKS
        global q8_block *steps = (global q8_block *)dst_rows + (long)index * ((p.k + STEP_K - 1) / STEP_K);
        if (count > 0) add_to_q8_block(steps, piece.k + vec, as_char8(codes[vec / 8]), scale);
#elif ACTIVATIONS_LAYOUT == ACTIVATIONS_AS_CODES
        if (GATHERS) scatter_codes(codes[vec / 8], (global uchar *)dst + vec, count);
#elif ACTIVATIONS_LAYOUT == ACTIVATIONS_AS_FLOATS
        scatter_dst(NARROW(DST_T, 8, x * factor), dst + vec, count);
#endif
    }
#if ACTIVATIONS_LAYOUT == ACTIVATIONS_AS_TILES
    write_to_tile(dst_rows, p, index, piece.k, codes, scale);
#elif ACTIVATIONS_LAYOUT == ACTIVATIONS_AS_CODES && !GATHERS
    /* A GPU's cache takes as long over a short store as over a whole sector. */
    UNROLLED
    for (int i = 0; i < PIECE_K / 16; i++)
        WHOLE(uint, 4, (global uchar *)dst + 16 * i) =
            (uint4)(as_uint2(codes[2 * i]), as_uint2(codes[2 * i + 1]));
#endif
}

KERNEL prepare_activations(QUANT_ARGUMENTS, const activations_params p)
{
    local uint largest[IS_BLOCK_SCALED ? 2 : ROW_BLOCKS + 1];
    await_previous_kernel();
    /* The usual cases are spared their divisions. */
    const uint group = GROUP_INDEX, segments = (p.blocks + ROW_BLOCKS - 1) / ROW_BLOCKS;
    const uint index = segments == 1 ? group : group / segments, batch = index < p.m ? 0 : index / p.m;
    const int first_block = (group - index * segments) * ROW_BLOCKS;
    const row_segment segment = {first_block, min(p.blocks - first_block, ROW_BLOCKS),
                                 (p.block + PIECE_K - 1) / PIECE_K};
    const batch_offsets offsets = locate_batch(p.batch, CONSTANTS(char, 0), batch);
    input_row row = {SRC(SRC_T) + offsets.of[QUANT_SRC] + (index - batch * p.m) * p.row_stride, p.k_stride,
                     CONSTANTS(int, p.order_at), CONSTANTS(float, p.divisors_at)};
#if ROTATION
    /* Pieces that are not whole may start anywhere in a rotation. */
    local real_vec window[PADDED(WINDOW_K + GATHERS * WINDOW_ALIGNMENT) / 8 + 1];
    row.window = (local REAL_T *)window;
#endif
    if (FINDS_LARGEST) find_largest(largest, row, segment, p);
    /* Without its tensor scale, a row of NVFP4 has so few digits that two bytes hold them. */
    const float row_scale = HAS_TENSOR_SCALE
                                ? nvfp4_tensor_scale(as_float(largest[1]), p.chooser.largest_level)
                            : NORMALIZES ? half_range_scale(as_float(largest[segment.blocks]))
                                         : 1;
    const float factor = !NORMALIZES        ? 1
                         : HAS_TENSOR_SCALE ? quotient_1(1, row_scale)
                                            : as_float(RECIPROCAL_BITS - as_uint(row_scale));
    if (NORMALIZES && get_local_id(0) == 0) SCALES(float)[index] = row_scale;

    FOR_EACH_WINDOW (first) {
        fill_window(&row, segment, p, first, FINDS_LARGEST);
        FOR_EACH_PIECE (piece_index, first) {
            const row_piece piece = place_piece(segment, p, piece_index);
            if (piece.to_go <= 0) break;
            qparams chosen = {1};
            if (QUANTIZES)
                chosen = block_qparams(IS_BLOCK_SCALED ? largest_of_piece(row, p, piece)
                                                       : largest[p.blocks > 1 ? piece.block : 1],
                                       row_scale, p);
            write_piece(DST(char), index, row, piece, chosen, factor, p,
                        CONSTANTS(codebook, p.codec.codebook_at));
            if (WRITES_TOKEN_SCALES && piece.k == 0) SCALES(float)[index] = chosen.scale;
        }
    }
#if ACTIVATIONS_LAYOUT == ACTIVATIONS_AS_TILES
    const uint padding = (p.k + PIECE_K - 1) / PIECE_K * PIECE_K + get_local_id(0) * PIECE_K;
    const uchar8 zeros[4] = {0};
    if (first_block == 0 && (padding & -ACTIVATION_TILE_K) < p.k)
        write_to_tile(DST(char), p, index, padding, zeros, 0);
#endif
}
