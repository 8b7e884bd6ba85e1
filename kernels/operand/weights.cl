/* Packed weights, which lie alike on every device, and their decoding, which every kernel shares. No other
 * kernel file knows where their scales lie. All padding is zero.
 *
 *    | low plane | high plane | group scales | super scales | column scales |
 *
 * A *word* is 32 bits that hold the codes of PACK_FACTOR consecutive k of one column. Integers are biased to
 * be unsigned, and lie so that one mask gives a tensor core's pair. Other 4-bit codes lie so that a byte
 * looks up a pair.
 *
 *    k, from the lowest bits    4-bit integers     other 4-bit codes    8 bits     16 bits
 *                               0 2 4 6 1 3 5 7    0 1 2 3 4 5 6 7      0 2 1 3    0 1
 *
 * A *panel* is the words of WEIGHT_PANEL columns, row by row, down the whole of K. A *plane* is all the
 * panels.
 *
 *    panel 0    row 0: columns  0..31    row 1: columns  0..31    ...
 *    panel 1    row 0: columns 32..63    row 1: columns 32..63    ...
 *
 * Only the bits that codes use are stored: their LOW_BITS in one plane, and any HIGH_BITS in a second. Where
 * a plane has room to spare in each code's place, the next rows of words fill it.
 *
 * The group scales go panel by panel too, and in each by scale groups along K:
 *
 *    group 0: | 32 scales | any 32 offsets | any 32 biased zero points |    group 1: ...
 *
 * With two levels of scales, those scales and offsets are integers, and are multiplied by the floats of their
 * super-block, which lie in the same way. Two integers of 4 bits share a byte, with the offset above.
 *
 *    group 0:       | 32 bytes: scales | any 32 bytes: offsets |    group 1: ...
 *    super-block 0: | 32 scales | any 32 offsets |                  super-block 1: ...
 *
 * A *column scale* is the power of two that, divided out, brings a column's weights into float16's range.
 *
 * Compile time: those of levels.cl; CODE_BITS (4, 8 or 16), LOW_BITS, HIGH_BITS; SCALE_T, HAS_TENSOR_SCALE,
 *               STORES_ZEROS, STORES_OFFSETS, ADDS_OFFSETS;
 *               WORDS_SHARE_BLOCKS, where a word lies in one scale group, and each column has its own scales;
 *               SUB_SCALE_BITS, which is 0 for one level, and otherwise 4 or 8, of SUB_SCALE_T;
 *               SUPER_DOWN and SUPER_ACROSS, the stored groups of a super-block along K and N;
 *               HAS_SHORT_LEVELS, where bfloat16 holds every level of 4 bits;
 *               HAS_EXACT_PRODUCTS, where float32 holds any level times its scale. */
#pragma once

#include "common/prefetch.cl"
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

#define HAS_SUPER_SCALES (SUB_SCALE_BITS > 0)
#if HAS_SUPER_SCALES
#define GROUP_SCALE_T SUB_SCALE_T
#else
#define GROUP_SCALE_T SCALE_T
#endif
#define SHARES_BYTES (SUB_SCALE_BITS == 4)
#define STORES_OFFSETS_APART (STORES_OFFSETS && !SHARES_BYTES)

/* From the start of a panel's scales of one group, and of one super-block. */
#define OFFSETS_AT (WEIGHT_PANEL * sizeof(GROUP_SCALE_T))
#define ZEROS_AT (OFFSETS_AT * (1 + STORES_OFFSETS_APART))
#define GROUP_SCALES_BYTES (ZEROS_AT + STORES_ZEROS * WEIGHT_PANEL * sizeof(ZERO_T))
#define SUPER_OFFSETS_AT (WEIGHT_PANEL * sizeof(SCALE_T))
#define SUPER_SCALES_BYTES (SUPER_OFFSETS_AT * (1 + STORES_OFFSETS))

STATIC_ASSERT(LOW_BITS + HIGH_BITS <= CODE_BITS && CODE_BITS % LOW_BITS == 0, the_planes_fit_a_code);

INLINE int code_shift(int k)
{
    return CODE_BITS == 4 && LEVELS != LEVELS_ARE_INTEGERS ? 4 * k : k % 2 * 16 + k / 2 * CODE_BITS;
}

/* A code is its value less this. */
#define LEAST_VALUE ((VALUE_T)-1 < 0 ? -(1 << (LOW_BITS + HIGH_BITS - 1)) : 0)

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

/* Where a row's bits start, within each code's place in a stored word. */
INLINE uint place_in_code(int plane_bits, uint row) { return row % rows_sharing(plane_bits) * plane_bits; }

INLINE code_vec row_of_plane(code_vec stored, int plane_bits, uint row)
{
    return stored >> place_in_code(plane_bits, row) & plane_mask(plane_bits);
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

INLINE void prefetch_plane(global const char *at, int plane_bits, int size_k, int ahead_k)
{
    const int bytes_per_k = plane_bits * WEIGHT_PANEL / 8;
    UNROLLED
    for (int i = 0; i < size_k * bytes_per_k; i += CACHE_LINE_BYTES)
        prefetch_lines(at + ahead_k * bytes_per_k + i, 0, 1);
}

/* For a CPU: asks for a constant `size_k` of the panel, from `ahead_k` further down on. */
INLINE void prefetch_words(const word_cursor at, int size_k, int ahead_k)
{
    prefetch_plane(at.low, LOW_BITS, size_k, ahead_k);
    prefetch_plane(at.high, HIGH_BITS, size_k, ahead_k);
}

/* The value at one of a word's k, as it was packed. */
INLINE VALUE_T value_in(uint word, int k) { return (int)(word >> code_shift(k) & CODE_MASK) + LEAST_VALUE; }

/* Where the scales of one group of one column lie. The next columns of its panel follow each. */
typedef struct {
    global const char *scales, *zeros;
    global const char *top_super_scales;
    uint down;
} scale_cursor;

/* `down` and `across` are a place among the super-blocks here, and among the scale groups below. */
INLINE global const char *find_super_scales(global const char *weights, const weights_layout layout,
                                            uint down, uint across)
{
    return weights + layout.super_scales_at +
           (across / WEIGHT_PANEL * layout.super_blocks_down + down) * SUPER_SCALES_BYTES +
           across % WEIGHT_PANEL * sizeof(SCALE_T);
}

INLINE scale_cursor find_scales(global const char *weights, const weights_layout layout, uint down,
                                uint across)
{
    global const char *group = weights + layout.group_scales_at +
                               (across / WEIGHT_PANEL * layout.blocks_down + down) * GROUP_SCALES_BYTES;
    const scale_cursor at = {group + across % WEIGHT_PANEL * sizeof(GROUP_SCALE_T),
                             group + ZEROS_AT + across % WEIGHT_PANEL * sizeof(ZERO_T),
                             find_super_scales(weights, layout, 0, across / SUPER_ACROSS), down};
    return at;
}

/* From one panel's to the next's. */
INLINE long panel_scales_bytes(const weights_layout layout)
{
    return layout.blocks_down * GROUP_SCALES_BYTES;
}
INLINE long panel_super_scales_bytes(const weights_layout layout)
{
    return layout.super_blocks_down * SUPER_SCALES_BYTES;
}

INLINE scale_cursor scales_below(scale_cursor at, uint groups)
{
    at.scales += groups * GROUP_SCALES_BYTES, at.zeros += groups * GROUP_SCALES_BYTES;
    at.down += groups;
    return at;
}

INLINE global const char *super_scales_of(const scale_cursor at)
{
    return at.top_super_scales + at.down / SUPER_DOWN * SUPER_SCALES_BYTES;
}

/* A GPU keeps four lanes' bytes in one register. */
#define HOLDS_BYTES_AS_WORD (HAS_SUPER_SCALES && CODE_LANES == 4 && ALIGNED_ACCESS && WORDS_SHARE_BLOCKS)
#if HOLDS_BYTES_AS_WORD
typedef uint group_scale_vec;
#define READ_GROUP_SCALES(first, lane) (*(global const uint *)((first) + (lane)))
#else
typedef VECTOR(GROUP_SCALE_T, CODE_LANES) group_scale_vec;
#define READ_GROUP_SCALES(first, lane) READ_LANES(GROUP_SCALE_T, first, lane)
#endif
#define READ_LANES(type, first, lane) READ_ALIGNED(type, CODE_LANES, (global const type *)(first) + (lane))

/* As they were loaded, so that nothing need wait for them before they are decoded. */
typedef struct {
    VECTOR(SCALE_T, CODE_LANES) scales, offsets;
} stored_super_scales;
typedef struct {
    group_scale_vec scales, offsets;
    VECTOR(ZERO_T, CODE_LANES) zeros;
    stored_super_scales super;
} stored_scales;

typedef struct {
    level_vec scales, offsets;
} super_scales;
typedef struct {
    level_vec scales, offsets;
    code_vec zeros;
} group_scales;

/* From `lane` columns on. */
INLINE stored_scales load_scales(const scale_cursor at, int lane)
{
    stored_scales stored = {READ_GROUP_SCALES(at.scales, lane)};
    if (STORES_OFFSETS_APART) stored.offsets = READ_GROUP_SCALES(at.scales + OFFSETS_AT, lane);
    if (STORES_ZEROS) stored.zeros = READ_LANES(ZERO_T, at.zeros, lane);
    if (!HAS_SUPER_SCALES) return stored;
    stored.super.scales = READ_LANES(SCALE_T, super_scales_of(at), lane);
    if (STORES_OFFSETS)
        stored.super.offsets = READ_LANES(SCALE_T, super_scales_of(at) + SUPER_OFFSETS_AT, lane);
    return stored;
}

/* The same from a pipeline stage's copies of a panel's group, and of its super-block, for the `index`-th
 * CODE_LANES columns. */
INLINE stored_scales load_staged_scales(local const char *group, uint index)
{
    stored_scales stored = {((local const group_scale_vec *)group)[index]};
    if (STORES_OFFSETS_APART) stored.offsets = ((local const group_scale_vec *)(group + OFFSETS_AT))[index];
    if (STORES_ZEROS) stored.zeros = ((local const VECTOR(ZERO_T, CODE_LANES) *)(group + ZEROS_AT))[index];
    return stored;
}
INLINE stored_super_scales load_staged_super_scales(local const char *super, uint index)
{
    local const VECTOR(SCALE_T, CODE_LANES) *first = (local const VECTOR(SCALE_T, CODE_LANES) *)super + index;
    return (stored_super_scales){first[0], first[STORES_OFFSETS * WEIGHT_PANEL / CODE_LANES]};
}

/* For a CPU: asks for `count` groups of the panel, from so many further down on. */
INLINE void prefetch_scales(const scale_cursor at, uint ahead, int count)
{
    const scale_cursor first = scales_below(at, ahead);
    prefetch_lines(first.scales, CACHE_LINE_BYTES,
                   (count * GROUP_SCALES_BYTES + CACHE_LINE_BYTES - 1) / CACHE_LINE_BYTES);
    if (HAS_SUPER_SCALES)
        prefetch_lines(super_scales_of(first), CACHE_LINE_BYTES,
                       ((count - 1) / SUPER_DOWN + 1) * SUPER_SCALES_BYTES / CACHE_LINE_BYTES);
}

INLINE super_scales decode_super_scales(const stored_super_scales stored)
{
    return (super_scales){WIDEN(SCALE_T, float, CODE_LANES, stored.scales),
                          WIDEN(SCALE_T, float, CODE_LANES, stored.offsets)};
}

#if HOLDS_BYTES_AS_WORD
INLINE uint sub_scale_bytes(const stored_scales stored, bool of_offsets)
{
    if (SHARES_BYTES) return stored.scales >> 4 * of_offsets & 0x0F0F0F0Fu;
    return of_offsets ? stored.offsets : stored.scales;
}
#endif

#if HAS_SUPER_SCALES
/* The integers that multiply the super-block's scale, or its offset. */
INLINE VECTOR(int, CODE_LANES) sub_scales(const stored_scales stored, bool of_offsets)
{
#if HOLDS_BYTES_AS_WORD
    const uint4 bytes = sub_scale_bytes(stored, of_offsets);
    return (SUB_SCALE_T)-1 < 0 ? as_int4(bytes << (uint4)(24, 16, 8, 0)) >> 24
                               : as_int4(bytes >> (uint4)(0, 8, 16, 24) & 0xFF);
#else
    const VECTOR(int, CODE_LANES) integers =
        CONVERT(int, CODE_LANES)(of_offsets && !SHARES_BYTES ? stored.offsets : stored.scales);
    return !SHARES_BYTES ? integers : of_offsets ? integers >> 4 : integers & 15;
#endif
}
#endif

/* `super` is read only with two levels. */
INLINE group_scales decode_group_scales(const stored_scales stored, const super_scales super,
                                        const weights_layout layout)
{
#pragma OPENCL FP_CONTRACT OFF
#if HAS_SUPER_SCALES
    const level_vec scales = CONVERT(float, CODE_LANES)(sub_scales(stored, false)) * super.scales,
                    offsets = CONVERT(float, CODE_LANES)(sub_scales(stored, true)) * super.offsets;
#else
    const level_vec scales = WIDEN(SCALE_T, float, CODE_LANES, stored.scales) *
                             (HAS_TENSOR_SCALE ? layout.tensor_scale : 1),
                    offsets = WIDEN(SCALE_T, float, CODE_LANES, stored.offsets);
#endif
    return (group_scales){
        scales, STORES_OFFSETS ? offsets : (level_vec)(ADDS_OFFSETS ? layout.offset : -0.0f),
        STORES_ZEROS ? CONVERT(uint, CODE_LANES)(stored.zeros) : (code_vec)layout.zero_code};
}

INLINE group_scales decode_scales(const stored_scales stored, const weights_layout layout)
{
    return decode_group_scales(stored, decode_super_scales(stored.super), layout);
}

INLINE group_scales read_scales(global const char *weights, const weights_layout layout, uint down,
                                uint across)
{
    return decode_scales(load_scales(find_scales(weights, layout, down, across), 0), layout);
}

/* Those of one k and a vector of columns, in (k, n) weights whose scale groups may have any shape. */
INLINE group_scales scales_at(global const char *weights, const weights_layout layout, int k, int n, int at_k,
                              int column)
{
    const uint down = (uint)min(at_k, k - 1) / layout.block_k;
#if WORDS_SHARE_BLOCKS
    return read_scales(weights, layout, down, column);
#else
    GROUP_SCALE_T scales[CODE_LANES], offsets[CODE_LANES];
    ZERO_T zeros[CODE_LANES];
    SCALE_T super[2][CODE_LANES];
    for (int i = 0; i < CODE_LANES; i++) {
        const scale_cursor at =
            find_scales(weights, layout, down, (uint)min(column + i, n - 1) / layout.block_n);
        scales[i] = *(global const GROUP_SCALE_T *)at.scales;
        offsets[i] = STORES_OFFSETS_APART ? *(global const GROUP_SCALE_T *)(at.scales + OFFSETS_AT) : 0;
        zeros[i] = STORES_ZEROS ? *(global const ZERO_T *)at.zeros : 0;
        super[0][i] = HAS_SUPER_SCALES ? *(global const SCALE_T *)super_scales_of(at) : 0;
        super[1][i] = HAS_SUPER_SCALES && STORES_OFFSETS
                          ? *(global const SCALE_T *)(super_scales_of(at) + SUPER_OFFSETS_AT)
                          : 0;
    }
    const stored_scales stored = {VLOAD(CODE_LANES)(0, scales),
                                  VLOAD(CODE_LANES)(0, offsets),
                                  VLOAD(CODE_LANES)(0, zeros),
                                  {VLOAD(CODE_LANES)(0, super[0]), VLOAD(CODE_LANES)(0, super[1])}};
    return decode_scales(stored, layout);
#endif
}

/* These write one column's. */
INLINE void write_scales(const scale_cursor at, GROUP_SCALE_T scale, GROUP_SCALE_T offset, ZERO_T zero)
{
    *(global GROUP_SCALE_T *)at.scales = SHARES_BYTES ? scale + 16 * offset : scale;
    if (STORES_OFFSETS_APART) *(global GROUP_SCALE_T *)(at.scales + OFFSETS_AT) = offset;
    if (STORES_ZEROS) *(global ZERO_T *)at.zeros = zero;
}
INLINE void write_super_scales(global const char *at, SCALE_T scale, SCALE_T offset)
{
    *(global SCALE_T *)at = scale;
    if (STORES_OFFSETS) *(global SCALE_T *)(at + SUPER_OFFSETS_AT) = offset;
}

/* The reciprocals of the column scales. */
INLINE level_vec read_column_factors(global const char *weights, const weights_layout layout, uint column)
{
    return AS(float,
              CODE_LANES)(RECIPROCAL_BITS - READ_LANES(uint, weights + layout.column_scales_at, column));
}

/* The level at one of a word's k less its zero point, exactly. */
INLINE level_vec centred_levels(code_vec words, int k, code_vec zeros, global const codebook *book)
{
#if HAS_SHUFFLES && LEVELS != LEVELS_ARE_INTEGERS && CODE_BITS == 4
    return look_up_floats(all_levels(book), HAS_SHORT_LEVELS, words, k);
#elif X86_BITS == 512 && CODE_BITS == 4 && !STORES_ZEROS
    return look_up_floats(all_levels(book) - (float)zeros.x, true, words, code_shift(k) / 4);
#elif HAS_SHUFFLES && LEVELS == LEVELS_ARE_FLOATS
    return minifloats_in(words, code_shift(k) / 8) * MINIFLOAT_UNIT;
#elif LEVELS != LEVELS_ARE_INTEGERS
    return levels_of(words >> code_shift(k) & CODE_MASK, book);
#else
    /* GPUs convert integers slowly. Under the exponent of `base`, a code's bits stand where they count ones.
     */
    const int shift = code_shift(k) % 16;
    const float base = 1 << (23 - shift);
#if HAS_SHUFFLES && X86_BITS != 512
    const code_vec bits = half_under_ones(words, k % 2) & (CODE_MASK << shift | as_uint(base));
#else
    const code_vec bits = ((k % 2 ? words >> 16 : words) & CODE_MASK << shift) | as_uint(base);
#endif
    return AS(float, CODE_LANES)(bits) - AS(float, CODE_LANES)(zeros << shift | as_uint(base));
#endif
}

INLINE level_vec dequantize_code(code_vec words, int k, const group_scales group, global const codebook *book)
{
    const level_vec centred = centred_levels(words, k, group.zeros, book);
    /* An exact product may be contracted with the addition, and gives the same bits. */
    return HAS_EXACT_PRODUCTS ? centred * group.scales + group.offsets
                              : reals_of(centred, group.scales, group.offsets);
}
