/* Quantized weights, which lie alike on every device, and their decoding, which every kernel shares.
 *
 * A *word* is 32 bits that hold the codes of PACK_FACTOR consecutive terms of one column. Integers are biased
 * to be unsigned. Even terms fill its low half and odd terms its high half; but 4-bit codes that are not
 * integers lie in order, so that a byte looks up a pair. A panel is the words of WEIGHT_PANEL columns, row by
 * row, down the whole of K.
 *
 * Only the bits that codes use are stored: their LOW_BITS in one *plane* of panels, and any HIGH_BITS in a
 * second. Where a plane has room to spare in each code's place, the next rows of words fill it.
 *
 * The planes are followed by *records*: for each panel, and in it for each block along K, WEIGHT_PANEL
 * scales, then any offsets, then any biased zero points. Last come the column scales of
 * dequantize_weights.cl. All padding is zero.
 *
 * Compile time: those of levels.cl; CODE_BITS (4, 8 or 16), LOW_BITS, HIGH_BITS; SCALE_T, HAS_TENSOR_SCALE,
 *               STORES_ZEROS, STORES_OFFSETS, ADDS_OFFSETS. */
#pragma once

#include "formats/levels.cl"

#define PACK_FACTOR JOIN(PACK_FACTOR_, CODE_BITS)
#define PACK_FACTOR_4 8
#define PACK_FACTOR_8 4
#define PACK_FACTOR_16 2
#if CODE_BITS == 16
#define ZERO_T ushort
#else
#define ZERO_T uchar
#endif
#define CODE_MASK ((1u << CODE_BITS) - 1)
#define ROW_BYTES (WEIGHT_PANEL * sizeof(uint))

/* From the start of a record. */
#define OFFSETS_AT (WEIGHT_PANEL * sizeof(SCALE_T))
#define ZEROS_AT (OFFSETS_AT * (1 + STORES_OFFSETS))
#define GROUP_SCALES_BYTES (ZEROS_AT + STORES_ZEROS * WEIGHT_PANEL * sizeof(ZERO_T))

STATIC_ASSERT(LOW_BITS + HIGH_BITS <= CODE_BITS && CODE_BITS % LOW_BITS == 0, the_planes_fit_a_code);

INLINE int code_shift(int k)
{
    return CODE_BITS == 4 && LEVELS != LEVELS_ARE_INTEGERS ? 4 * k : k % 2 * 16 + k / 2 * CODE_BITS;
}

/* The rows of words that share a stored word. */
INLINE uint rows_sharing(int plane_bits) { return CODE_BITS / (plane_bits ? plane_bits : 1); }

/* In bytes, from the start of the plane. */
INLINE long plane_offset(const weights_layout layout, int plane_bits, uint row, uint column)
{
    const long stored_rows = (ulong)layout.words_down / rows_sharing(plane_bits);
    return (column / WEIGHT_PANEL * stored_rows + row / rows_sharing(plane_bits)) * ROW_BYTES +
           column % WEIGHT_PANEL * sizeof(uint);
}

/* The low `plane_bits` of every code. */
INLINE uint plane_mask(int plane_bits) { return 0xFFFFFFFFu / CODE_MASK * ((1u << plane_bits) - 1); }

INLINE code_vec row_of_plane(code_vec stored, int plane_bits, uint row)
{
    return stored >> row % rows_sharing(plane_bits) * plane_bits & plane_mask(plane_bits);
}

INLINE code_vec join_planes(code_vec low, code_vec high, uint row)
{
    return row_of_plane(low, LOW_BITS, row) | row_of_plane(high, HIGH_BITS, row) << LOW_BITS;
}

/* Where a row's words start in each plane. */
typedef struct {
    global const char *low, *high;
} word_cursor;

INLINE word_cursor find_words(global const char *weights, const weights_layout layout, uint row, uint column)
{
    const word_cursor at = {weights + plane_offset(layout, LOW_BITS, row, column),
                            weights + layout.high_plane_at + plane_offset(layout, HIGH_BITS, row, column)};
    return at;
}

/* `rows` further down, from a row whose number is a multiple of a power of two above that. */
INLINE word_cursor words_below(const word_cursor at, uint rows)
{
    const word_cursor below = {at.low + rows / rows_sharing(LOW_BITS) * ROW_BYTES,
                               at.high + rows / rows_sharing(HIGH_BITS) * ROW_BYTES};
    return below;
}

/* The words of `row`, which `at` points to, from `lane` columns on. */
INLINE code_vec load_words_at(const word_cursor at, uint row, int lane)
{
    const code_vec low = READ_ALIGNED(uint, CODE_LANES, (global const uint *)at.low + lane);
    return join_planes(
        low, HIGH_BITS ? READ_ALIGNED(uint, CODE_LANES, (global const uint *)at.high + lane) : low, row);
}

INLINE code_vec read_words(global const char *weights, const weights_layout layout, uint row, uint column)
{
    return load_words_at(find_words(weights, layout, row, column), row, 0);
}

/* `down` and `across` are a block's place among the blocks. */
INLINE long group_scales_offset(const weights_layout layout, uint down, uint across)
{
    return layout.group_scales_at + (across / WEIGHT_PANEL * layout.blocks_down + down) * GROUP_SCALES_BYTES;
}
#define IN_GROUP_SCALES(type, group_scales, at, across)                                                      \
    ((global type *)((group_scales) + (at)) + (across) % WEIGHT_PANEL)

typedef struct {
    VECTOR(SCALE_T, CODE_LANES) scales, offsets;
    VECTOR(ZERO_T, CODE_LANES) zeros;
} stored_blocks;

typedef struct {
    level_vec scales, offsets;
    code_vec zeros;
} weight_blocks;

INLINE stored_blocks load_blocks(global const char *group_scales, uint across)
{
    stored_blocks stored = {
        READ_ALIGNED(SCALE_T, CODE_LANES, IN_GROUP_SCALES(SCALE_T, group_scales, 0, across))};
    if (STORES_OFFSETS)
        stored.offsets =
            READ_ALIGNED(SCALE_T, CODE_LANES, IN_GROUP_SCALES(SCALE_T, group_scales, OFFSETS_AT, across));
    if (STORES_ZEROS)
        stored.zeros =
            READ_ALIGNED(ZERO_T, CODE_LANES, IN_GROUP_SCALES(ZERO_T, group_scales, ZEROS_AT, across));
    return stored;
}

INLINE weight_blocks decode_blocks(const stored_blocks stored, const weights_layout layout)
{
    weight_blocks blocks;
    blocks.scales =
        WIDEN(SCALE_T, float, CODE_LANES, stored.scales) * (HAS_TENSOR_SCALE ? layout.tensor_scale : 1);
    blocks.offsets = STORES_OFFSETS ? WIDEN(SCALE_T, float, CODE_LANES, stored.offsets)
                                    : (level_vec)(ADDS_OFFSETS ? layout.offset : -0.0f);
    blocks.zeros = STORES_ZEROS ? CONVERT(uint, CODE_LANES)(stored.zeros) : (code_vec)layout.zero_code;
    return blocks;
}

INLINE weight_blocks read_blocks(global const char *weights, const weights_layout layout, uint down,
                                 uint across)
{
    return decode_blocks(load_blocks(weights + group_scales_offset(layout, down, across), across), layout);
}

/* Those of a term and a run of columns, in (k, n) weights whose blocks may have any shape. */
INLINE weight_blocks blocks_at(global const char *weights, const weights_layout layout, int k, int n,
                               int at_k, int column)
{
    const uint down = (uint)min(at_k, k - 1) / layout.block_k;
#if WORDS_SHARE_BLOCKS
    return read_blocks(weights, layout, down, column);
#else
    SCALE_T scales[CODE_LANES], offsets[CODE_LANES];
    ZERO_T zeros[CODE_LANES];
    for (int i = 0; i < CODE_LANES; i++) {
        const uint across = (uint)min(column + i, n - 1) / layout.block_n;
        global const char *group_scales = weights + group_scales_offset(layout, down, across);
        scales[i] = *IN_GROUP_SCALES(SCALE_T, group_scales, 0, across);
        offsets[i] = STORES_OFFSETS ? *IN_GROUP_SCALES(SCALE_T, group_scales, OFFSETS_AT, across) : 0;
        zeros[i] = STORES_ZEROS ? *IN_GROUP_SCALES(ZERO_T, group_scales, ZEROS_AT, across) : 0;
    }
    const stored_blocks stored = {VLOAD(CODE_LANES)(0, scales), VLOAD(CODE_LANES)(0, offsets),
                                  VLOAD(CODE_LANES)(0, zeros)};
    return decode_blocks(stored, layout);
#endif
}

/* A term's level less its zero point, exactly. */
INLINE level_vec centred_levels(code_vec words, int k, code_vec zeros, global const codebook *book)
{
#if LEVELS != LEVELS_ARE_INTEGERS
    return levels_of(words >> code_shift(k) & CODE_MASK, book);
#elif CODE_BITS == 4 && !ALIGNED_ACCESS
    /* Four terms are centred at once, as signed bytes. That takes the fewest of a CPU's registers. */
    const int shift = code_shift(k);
    const code_vec bytes = ((words >> shift % 8 & 0x0F0F0F0Fu) + (0x80 - zeros) * 0x01010101u) ^ 0x80808080u;
    return CONVERT(float, CODE_LANES)(AS(int, CODE_LANES)(bytes << (24 - shift / 8 * 8)) >> 24);
#else
    /* GPUs convert integers slowly. Under the exponent of `base`, a code's bits stand where they count ones.
     */
    const int shift = code_shift(k) % 16;
    const float base = 1 << (23 - shift);
    const code_vec bits = ((k % 2 ? words >> 16 : words) & CODE_MASK << shift) | as_uint(base);
    return AS(float, CODE_LANES)(bits) - AS(float, CODE_LANES)(zeros << shift | as_uint(base));
#endif
}

INLINE level_vec dequantize_code(code_vec words, int k, const weight_blocks blocks,
                                 global const codebook *book)
{
    return reals_of(centred_levels(words, k, blocks.zeros, book), blocks.scales, blocks.offsets);
}
