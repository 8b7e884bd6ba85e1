/* The run-time parameters of the kernels of GPTQ and AWQ. common/params.h has the rules. */
#ifndef CLG_METHODS_PARAMS_H
#define CLG_METHODS_PARAMS_H

/* The last is the constants. */
#define METHOD_BUFFERS 7

/* Each struct starts with these. The work is rows of `columns`, and a work-group takes some columns of a
 * row. */
#define GRID_PARAMS                                                                                          \
    clg_long at[METHOD_BUFFERS];                                                                             \
    int columns, group_columns, first_group, spare
typedef struct {
    GRID_PARAMS;
} grid_params;

/* Matrices are factored and swept so many rows at a time, and are padded to a multiple. */
#define PANEL 64

/* An input or an output, at its place in the order of a factor. Padding has the index -1 and the size 0. */
typedef struct {
    int index;
    float size; /* the root of its diagonal entry, by which the factored matrix was divided */
    float root; /* the factor's diagonal entry */
    float gain; /* 1 / (size * root) */
} position;

/* An entry of the damped matrix is the Gram matrix's times both factors, plus the product of both sinks. */
typedef struct {
    float factor, sink, diagonal;
} damping;

/* A sample is multiplied by `factor` for the Gram matrix, by `sink_share` for the sink, and by `per_norm` for
 * the share that each input has in its energy. */
typedef struct {
    float factor, sink_share, per_norm;
} sample_weights;

#define DOT_PIECE 512
#define SAMPLES_OF_A_SLAB 512
enum {
    COLUMN_PEAKS,
    COLUMN_MAGNITUDES,
    COLUMN_SQUARES,
    COLUMN_SINK,
    COLUMN_SHARES,
    COLUMN_SHARE_SQUARES,
    COLUMN_SUMS
};

/* For a row-major matrix of `height` by `width`. */
typedef struct {
    GRID_PARAMS;
    clg_long height, width;
    float factor, diagonal;
} matrix_params;

typedef struct {
    GRID_PARAMS;
    plain_strides rounded, weights;
    float factor;
    int unused;
} errors_params;

/* Other qparams for a block: the scale times `sign`, and `steps` further from 0; the levels' centre moved by
 * `shift` scales. */
#define MOST_SWEEP_TRIALS 32
typedef struct {
    float sign, steps, shift;
} qparams_move;

/* The qparams of weight (k, n) are at k / group_rows * group_stride + n / group_width. */
#define LONGEST_SWEPT_BLOCK 32
typedef struct {
    GRID_PARAMS;
    clg_long errors_stride, weights_stride;
    clg_long groups, group_stride, codebook_at;
    chooser_params chooser;
    qparams_move moves[MOST_SWEEP_TRIALS];
    float unit; /* of the errors */
    float step; /* as a share of the scale */
    int group_rows, group_width, super_block;
    int arrays; /* a bit for each array of qparams that rounding needs */
    int block;  /* whose qparams are chosen in the sweep, or 1 */
    int trials, starts_at_zero, unused;
} sweep_params;

#endif
