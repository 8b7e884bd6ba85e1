/* The run-time parameters of every kernel. The planner and the kernels both compile this file.
 *
 * A kernel takes its buffers and then one of these structs by value. Each struct starts with `at`, the byte
 * offset of each buffer in argument order, which the executor fills in. Wide members come first and sizes are
 * multiples of 8 without padding, so every compiler lays them out alike. None holds an array of arrays, whose
 * size Mesa gets wrong. Strides count elements.
 *
 * A grid may be launched in parts. The executor then sets `first_group` to where each starts. */
#ifndef CLG_PARAMS_H
#define CLG_PARAMS_H

#if defined(__OPENCL_VERSION__) || defined(__OPENCL_C_VERSION__)
typedef long clg_long;
#define ALIGNED_ON_DEVICE(bytes) __attribute__((aligned(bytes)))
#else
#include <stdint.h>
typedef int64_t clg_long;
#define ALIGNED_ON_DEVICE(bytes)
#endif

/* Maps a flat batch index to an offset in each of up to six tensors. The outermost dimension is held
 * here. Any others are rows of {strides, extent} in the constants buffer, innermost first. */
#define BATCH_TENSORS 6
typedef struct {
    clg_long outer_strides[BATCH_TENSORS];
    clg_long inner_at;
    clg_long inner_rank;
} batch_map;

/* Where a matrix's elements lie; see layout.cl. `mn` is a row of A or a column of B, so one description
 * serves both operands. */
#define LAYOUT_SWIZZLED 1   /* tensor-core tiles */
#define LAYOUT_TF32_PAIRS 2 /* float32 as a TF32 block followed by a block of remainders */
/* Added to a float's bits, this makes the tensor cores' truncation round. The TF32 block keeps the low bits
 * of that sum, which they ignore, so that it alone gives the float back. */
#define TF32_HALF_UNIT 0x1000u
typedef struct {
    clg_long strip_stride, member_stride, mn_stride;
    clg_long block_stride, k_stride;
    int width, depth, group, flags;
} matrix_layout;

/* What the epilogue does with an accumulator. */
#define STAGE_PARTIAL 0 /* nothing: it is one split's share of K */
#define STAGE_FLOAT 1
#define STAGE_RAW 2
#define STAGE_DEQUANTIZE 3
#define STAGE_EVEN 4
#define STAGE_AWAY 5
#define STAGE_DOUBLE 6
#define STAGE_SINGLE 7
#define STAGE_FLOOR 8
#define STAGE_NEAREST 9
#define STAGE_FLOAT64 10
#define STAGE_WRAP 11 /* the bits of `max` or, where that is 1, whether any bit is set */

/* How a term of the epilogue varies. */
#define TERM_ABSENT 0
#define TERM_UNIFORM 1
#define TERM_PER_COLUMN 2
#define TERM_PER_BATCH 3 /* and per column */
#define TERM_PER_ELEMENT 4

/* Per-column arrays and column sums are padded to a multiple of this, plus this, so that a vector of columns
 * which starts inside the matrix can be loaded without a guard. */
#define COLUMN_PADDING 16

/* The bits of a search's runner-up that hold a place in its chunk; see output.cl. */
#define PLACE_MASK 31u

/* Under STAGE_FLOAT64 the multiplier has the scale's top 31 bits, and the offset this many more. */
#define LOW_SCALE_BITS 22

/* The 32-bit values that an output stage takes per column. */
enum { VALUE_MULTIPLIER, VALUE_SHIFT, VALUE_OFFSET, STAGE_VALUES };

typedef struct {
    clg_long dst_row_stride, dst_column_stride, dst_split_stride;
    clg_long c_row_stride, c_column_stride;
    clg_long alpha_bits, beta_bits, activation_bits[2]; /* of the float or double that accumulators are */
    /* Byte offsets of arrays in MATMUL_COLUMN_VALUES, and the bytes from one batch's to the next's. */
    clg_long stage_values_at[STAGE_VALUES], b_zero_points_at;
    clg_long stage_batch_bytes, b_zero_batch_bytes;
    int has_row_zeros, has_row_scales; /* one for each row of each batch, in place of the single values */
    int stage_values[STAGE_VALUES], b_zero_point, a_zero_point;
    float row_scale;
    int zero_point, min, max;
    int max_safe_bias, unused; /* no smaller magnitude of bias can saturate a sum */
    int needs_64_bits;         /* the scaled sum, or a bound less the zero point, may leave int32 */
} epilogue_params;

/* What the code of a quantized value stands for. */
#define LEVELS_ARE_INTEGERS 0
#define LEVELS_ARE_FLOATS 1
#define LEVELS_ARE_LISTED 2
/* Only scales have these. */
#define LEVELS_ARE_BFLOAT16 3
#define LEVELS_ARE_E8M0 4
#define LEVELS_ARE_FLOAT32 5

/* A codebook in the constants buffer, with room for every code. */
#define CODEBOOK_SIZE 256
typedef struct {
    float levels[CODEBOOK_SIZE];
    float midpoints[CODEBOOK_SIZE]; /* between the sorted levels, then infinity */
    int sorted_codes[CODEBOOK_SIZE];
    float sorted_levels[CODEBOOK_SIZE];
} codebook;

/* Quantized weights; see weights.cl. */
#define WEIGHT_PANEL 32
typedef struct {
    clg_long words_down, blocks_down, super_blocks_down, padded_blocks_across;
    clg_long high_plane_at, group_scales_at, super_scales_at, column_scales_at; /* in bytes */
    clg_long codebook_at;                                                       /* in the constants buffer */
    int block_k, block_n;
    float tensor_scale, offset;
    int zero_code, unused; /* like `offset`, for weights that store none */
} weights_layout;

/* A convolution's x; see im2col.cl. An element's offset and place count from the corner of the window. */
typedef struct {
    clg_long offset;
    int y, x;
} im2col_delta;
/* The same places as a formula, in chunks of 16 bytes; see im2col_chunks.cl. */
typedef struct {
    int contiguous, window_width;
    unsigned per_contiguous, per_window_width; /* 2^31 over those, rounded up */
    int dilation_y, dilation_x;
    unsigned down_offset, across_offset; /* from one pixel of the window to the next */
} im2col_chunks;
enum { MAX_CHUNKED_SIDE = 1 << 14, MAX_IM2COL_CHUNKS = 1 << 15, PADDING_BYTES = 128 };
typedef struct {
    clg_long image_stride, y_stride, x_stride, channel_stride, extent;
    clg_long deltas_at; /* in the constants buffer: K of im2col_delta, after PADDING_BYTES of pad_value */
    int height, width, dst_height, dst_width;
    int step_y, step_x, pad_top, pad_left;
    int pad_value, pixels; /* the second of dst, in all images */
    int contiguous_k, long_contiguous_k, filters_per_group;
    int period;           /* along K, after which places in the window repeat */
    im2col_chunks chunks; /* `contiguous` is 0 where x cannot be read so */
} im2col_layout;

/* How rows find their experts; see experts.cl. */
#define ROUTES_BY_IDS 1
#define ROUTES_BY_SEGMENTS 2
#define NO_EXPERT (-1)
typedef struct {
    int expert, first_row, rows, unused;
} segment;
typedef struct {
    clg_long expert_bytes, c_stride; /* from one expert's packed weights, and its bias, to the next's */
    int experts, ids_per_row;        /* the second of x */
} routing_params;

#define MOST_SORTED_EXPERTS 2048
enum { SORT_IDS, SORT_X, SORT_SEGMENTS, SORT_ORDER, SORT_DST, SORT_BUFFERS };
typedef struct {
    clg_long at[SORT_BUFFERS];
    clg_long row_bytes;
    int rows, experts, ids_per_row, group_rows;
    int segment_rows, segments; /* the most of each */
    int first_group, unused;
} sort_params;

enum {
    MATMUL_A,
    MATMUL_B,
    MATMUL_C,
    MATMUL_DST,
    MATMUL_ROW_SUMS,
    MATMUL_COLUMN_SUMS,
    MATMUL_CONSTANTS,
    MATMUL_SCRATCH,
    MATMUL_ROW_ZEROS,
    MATMUL_ROW_SCALES,
    MATMUL_COLUMN_VALUES,
    MATMUL_BUFFERS,
    /* A grouped GEMM has no sums. */
    MATMUL_SEGMENTS = MATMUL_ROW_SUMS,
    MATMUL_DST_ROWS = MATMUL_COLUMN_SUMS
};
typedef struct {
    clg_long at[MATMUL_BUFFERS];
    batch_map batch; /* of the first six buffers */
    matrix_layout a, b;
    weights_layout weights; /* instead of b, where that is quantized */
    im2col_layout im2col;   /* instead of a, in a convolution */
    epilogue_params epilogue;
    clg_long epoch;        /* that no other launch has, where the launch asks for one */
    clg_long graph_memory; /* in a CUDA graph, the address of any that the launch asks for; otherwise 0 */
    clg_long partial_sums_at,
        semaphores_at; /* for split_k.cl: in the scratch buffer, and among the constants */
    int whole_tiles, split_tiles;
    int m, n, k, batches;
    int tiles_m, tiles_n;    /* work-groups, or for the block kernel work-items, over one matrix */
    int splits, k_per_split; /* K is cut into `splits` ranges, which are summed afterwards */
    int block_rows, block_columns, block_k; /* the CPU kernel's cache blocks */
    int first_group;
    int quantizing_groups; /* for fused_quantizer.cl, with the level that a block's largest magnitude becomes
                            */
    float largest_level;
    routing_params routing;
    segment segment; /* that the work-group has entered */
} matmul_params;

/* A matrix of bytes in one of a product's buffers, and the boxes in which TMA copies it. It starts with the
 * chunk that holds the buffer's `at`. A box is 32, 64 or 128 bytes wide, and swizzled. A batch has a third
 * dimension, which counts chunks from that start. */
#define TMA_CHUNK_BYTES 16
typedef struct {
    clg_long pitch_bytes;
    int buffer, is_batch;
    int row_bytes, rows; /* without rows, it gets no tensor map */
    int box_bytes, box_rows;
} boxed_matrix;

/* For the kernels that use TMA; see tensor_maps.cl. */
enum {
    A_MAP,
    DST_MAP,
    B_MAP,
    TENSOR_MAPS,
    /* mixed_input.cl maps only A, but apart for a last tile that lacks some rows. */
    RAGGED_A_MAP = DST_MAP
};
#define TENSOR_MAP_BYTES 128
#define TENSOR_MAP_ALIGNMENT 64
typedef struct {
    matmul_params matmul;
    boxed_matrix matrices[TENSOR_MAPS];
    int has_maps; /* whether the driver has encoded those, into `maps` */
    char padding[-(sizeof(matmul_params) + TENSOR_MAPS * sizeof(boxed_matrix) + sizeof(int)) %
                 TENSOR_MAP_ALIGNMENT];
    char maps[TENSOR_MAPS * TENSOR_MAP_BYTES] ALIGNED_ON_DEVICE(TENSOR_MAP_ALIGNMENT);
} tma_params;

/* For packing and for the sums of rows and columns. */
enum { PACK_SRC, PACK_DST, PACK_CONSTANTS, PACK_BUFFERS };
typedef struct {
    clg_long at[PACK_BUFFERS];
    batch_map batch;
    matrix_layout src, dst;
    int size_mn, size_k, padded_mn, padded_k;
    int tiles_mn, tiles_k; /* work-groups over one matrix */
    int first_group, unused;
} pack_params;

/* How cast.cl reads and writes a real number. A float with a decoder is CAST_CODED plus its dtype. */
enum { CAST_BOOL, CAST_UNSIGNED, CAST_SIGNED, CAST_FLOAT32, CAST_FLOAT64, CAST_CODED };

/* A complex matrix as a real one: the two parts of each element along M or N, along K, or with both flags as
 * the 2 x 2 matrix that multiplies as the element does. With neither, only the real part is seen. */
#define PARTS_ALONG_MN 1
#define PARTS_ALONG_K 2

typedef struct {
    clg_long at[PACK_BUFFERS];
    batch_map batch;
    matrix_layout src; /* in its own elements; all else counts the real numbers that they are seen as */
    matrix_layout dst;
    clg_long dst_vector_stride;
    clg_long second_value_at; /* or 0: a TF32 remainder, or an imaginary part on its way to bool */
    int src_type, src_bytes, dst_type, dst_bytes;
    int src_is_complex, parts, first_mn, size_mn, size_k;
    int vectors_along_k, vector_width, first_group;
    int padded_along, padded_across, tile_vectors_log2, tile_across, tiles_along, tiles_across;
} cast_params;

/* The loads that a work-item starts before it waits for the first. */
#define LOADS_AT_ONCE (ALIGNED_ACCESS ? 8 : 1)

enum { QUANT_SRC, QUANT_SCALES, QUANT_ZEROS, QUANT_OFFSETS, QUANT_DST, QUANT_CONSTANTS, QUANT_BUFFERS };

/* How encoding rounds to an integer level. */
#define ROUNDS_TO_EVEN 0
#define ROUNDS_AWAY 1
#define ROUNDS_UP 2

/* A float's sign, exponent and mantissa, of at most 16 bits. Magnitudes above the largest code are not
 * finite. */
typedef struct {
    int mantissa_bits, sign_bit, bias, largest_code, has_infinity;
} minifloat;

/* What codes stand for. `bits` is what each takes in memory, and `min` and `max` bound integers and indices.
 */
typedef struct {
    int kind, bits, min, max, rounding;
    minifloat fields;
} number_type;

/* A format, as codec.cl takes it. */
typedef struct {
    clg_long codebook_at;
    number_type type;
    int has_scales, has_zeros, has_offsets; /* as arrays */
    float scale, zero_point, offset;
    int multiplies, unused; /* by the scales, when it encodes */
} codec_params;

/* Those of clg_chooser, and what the first two are for levels that are no integers. */
enum {
    CHOOSER_MIN_MAX,
    CHOOSER_SYMMETRIC,
    CHOOSER_BITSANDBYTES,
    CHOOSER_MICROSCALING,
    CHOOSER_NVFP4,
    CHOOSER_GGUF_ABSMAX,
    CHOOSER_GGUF_SIGNED,
    CHOOSER_GGUF_MIN_MAX,
    CHOOSER_LEAST_SQUARES,
    CHOOSER_ABSMAX
};

/* A format, as choosers.cl takes it. For a search, `scales` bounds the integers of two levels, whose sign is
 * free if its `min` is negative, and `super_scales` is the float type. */
typedef struct {
    int chooser, has_offsets;
    float largest_level, tensor_scale;
    float min_scale, least_scale; /* the caller's bound, and that of the type */
    number_type codes, scales, super_scales;
} chooser_params;

typedef struct {
    clg_long down, across;
} plain_strides;

/* For packing and for expanding quantized weights. */
typedef struct {
    clg_long at[QUANT_BUFFERS];
    plain_strides strides[QUANT_BUFFERS];
    weights_layout layout;
    codec_params codec;
    clg_long given_block_n, column_zeros_at;
    int k, n, items_across;
    float largest_level;
    int first_group, unused;
} weights_params;

/* A tensor's arrays: those of clg_qparam, and its codes. */
enum {
    WEIGHTS_SCALES,
    WEIGHTS_ZERO_POINTS,
    WEIGHTS_OFFSETS,
    WEIGHTS_SUPER_SCALES,
    WEIGHTS_SUPER_OFFSETS,
    WEIGHTS_CODES
};

/* For unpacking one of those, as `down` by `across` items that each serve item_k by item_columns codes. */
typedef struct {
    clg_long at[QUANT_BUFFERS];
    weights_layout layout;
    matrix_layout bytes; /* in its place, for W8A8 */
    plain_strides strides;
    clg_long down, across, item_k, item_columns, items_across;
    clg_long columns_at; /* a list in the constants buffer, or -1 */
    int array, first_group;
} unpack_params;

/* How a layer's activations reach its product. With the last two, each scale group has its own scale, and the
 * product is one of float32 for all but its kernel. */
#define ACTIVATIONS_AS_FLOATS 0
#define ACTIVATIONS_AS_CODES 1
#define ACTIVATIONS_AS_Q8_BLOCKS 2 /* see q8_block.cl */
#define ACTIVATIONS_AS_TILES 3     /* see activation_tiles.cl */

/* The flags and per-token scales of fused_quantizer.cl. */
#define FUSED_ROWS 128
#define FUSED_SCALES_AT (8 * FUSED_ROWS)
#define FUSED_HEADER_BYTES (12 * FUSED_ROWS)

/* See tile_shape.cl and split_k.cl. */
#define GRAPH_BYTES_PER_GROUP 128
#define SEMAPHORE_BYTES 32

/* The most blocks of a row that a work-group of activations.cl takes. */
#define ROW_BLOCKS 1024

typedef struct {
    clg_long at[QUANT_BUFFERS];
    batch_map batch;
    codec_params codec;
    chooser_params chooser; /* of a block-scaled format */
    clg_long row_stride, k_stride;
    clg_long divisors_at, order_at; /* in the constants buffer, or -1 */
    int m, k, block, blocks;
    float largest_level; /* that a block's greatest magnitude becomes; 0 keeps the codec's scale */
    int matrix_rows;     /* of the product, whose matrices each start a new activation tile */
    int first_group, unused;
} activations_params;

#define TOPK_MAX_LEVELS 4
enum { TOPK_X, TOPK_VALUES, TOPK_INDICES, TOPK_WORKSPACE, TOPK_CONSTANTS, TOPK_BUFFERS };
typedef struct {
    clg_long at[TOPK_BUFFERS];
    batch_map batch; /* of the rows of x and of the results */
    clg_long rows, n, k, x_stride, result_stride;
    clg_long key_flip; /* all ones to select the smallest */
    /* Level 0 is x. Entry i of level l + 1 is the best key of 2^chunk_shift[l] entries of level l. */
    clg_long level_length[TOPK_MAX_LEVELS], level_at[TOPK_MAX_LEVELS];
    clg_long entries_at, sorted_at, counts_at, totals_at; /* byte offsets in the workspace */
    clg_long parts, part_length;                          /* how a row is shared out */
    int chunk_shift[TOPK_MAX_LEVELS];
    int top_level, capacity, digit_shift, rows_per_group;
    int first_group, unused;
} topk_params;

#endif
