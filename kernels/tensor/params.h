/* The run-time parameters of the kernels that make and read quantized tensors. common/params.h has the rules.
 */
#ifndef CLG_TENSOR_PARAMS_H
#define CLG_TENSOR_PARAMS_H

/* Each struct starts with these. Work-item i takes the units from i * item_units on: values, or scale groups.
 */
#define ITEM_PARAMS                                                                                          \
    clg_long at[QUANT_BUFFERS];                                                                              \
    clg_long units, item_units;                                                                              \
    int first_group, spare
typedef struct {
    ITEM_PARAMS;
} item_params;

/* A row-major tensor as (outer, along, inner), in blocks along the middle axis. The last may be short. */
typedef struct {
    clg_long outer, along, inner, block;
} block_view;

/* Ranges are three arrays, one after another, and qparams are these, each as long as there are groups. */
enum { RANGE_LOWS, RANGE_HIGHS, RANGE_PEAKS, RANGE_ARRAYS };
enum {
    QPARAM_SCALES,
    QPARAM_ZERO_POINTS,
    QPARAM_OFFSETS,
    QPARAM_SUPER_SCALES,
    QPARAM_SUPER_OFFSETS,
    QPARAM_MULTIPLIERS,
    QPARAM_ENCODER_OFFSETS,
    QPARAM_ARRAYS
};

typedef struct {
    ITEM_PARAMS;
    block_view view;
    clg_long src_array_length; /* where src is ranges itself; otherwise 0 */
} ranges_params;

#define LONGEST_SEARCHED_BLOCK 128
typedef struct {
    ITEM_PARAMS;
    block_view view;
    clg_long super_blocks, super_groups; /* the blocks of one, or 0; and how many there are */
    clg_long codebook_at, importance_at; /* in the constants buffer; the second may be -1 */
    chooser_params chooser;
    int finds_multiples, unused; /* in the second stage of a search */
} choose_params;

/* The view's blocks are pieces of the scale groups, as (outer_pieces, groups, inner_pieces). */
#define CLIP_TRIALS 12
typedef struct {
    float low, high;
} clip_move;
typedef struct {
    ITEM_PARAMS;
    block_view view;
    clg_long outer_pieces, groups, inner_pieces;
    clg_long codebook_at, moves_at;          /* in the constants buffer */
    clg_long importance_at, correlations_at; /* likewise, or -1 */
    chooser_params chooser;
    int first_round, end_round;
    float widest; /* that a range gets, as a share of the whole */
    int unused;
} clip_params;

/* The tensor is rows of `length`. The qparams of row r start at
 * r / inner_rows * outer_stride + r % inner_rows / block_rows * inner_stride, and each serves block_length
 * values.
 */
typedef struct {
    ITEM_PARAMS;
    clg_long length, inner_rows, block_rows, block_length, outer_stride, inner_stride;
    codec_params codec;
    int encodes, unused;
} convert_params;

/* Index i of axis d moves i * stride in src; or on `indexed_axis`, that many times entry i of a table. */
#define GATHER_RANK 32
typedef struct {
    ITEM_PARAMS;
    clg_long lengths[GATHER_RANK], strides[GATHER_RANK];
    clg_long first, table_at;
    int rank, indexed_axis, src_bits, dst_bits, is_signed, unused;
} gather_params;

/* The view's block is the rotation's size, or 1. */
typedef struct {
    ITEM_PARAMS;
    block_view view;
    clg_long columns;             /* of `inner`, that a unit covers */
    clg_long scales_at, order_at; /* in the constants buffer, or -1 */
    float norm;
    int undoes;
} transform_params;

#endif
