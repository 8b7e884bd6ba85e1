/* The run-time parameters of the kernels in this folder. It follows common/params.h, and its rules. */
#ifndef CLG_SEARCH_PARAMS_H
#define CLG_SEARCH_PARAMS_H

#define METRIC_DOT 0
#define METRIC_COSINE 1
#define METRIC_L2 2

/* How a store holds its vectors, which are the columns of a product's b. */
#define STORED_AS_FLOATS 0
#define STORED_AS_BYTES 1   /* integers, with a scale and a zero point for each vector */
#define STORED_AS_WEIGHTS 2 /* see operand/weights.cl */

/* Places are in bytes. A vector's *length term* is the reciprocal of its length for METRIC_COSINE, and minus
 * half its square for METRIC_L2. */
typedef struct {
    matrix_layout elements;
    weights_layout weights; /* of which bytes use column_scales_at */
    clg_long zero_points_at, length_terms_at;
    int count, size_k, metric, unused;
} store_layout;

/* With no item_bytes, it copies size_k adjacent words of 8 bytes. A work-item takes item_k of a vector. */
typedef struct {
    clg_long at[PACK_BUFFERS];
    matrix_layout src, dst;
    int dst_first, size_mn, size_k, item_bytes, item_k, src_first;
} move_params;

/* For the kernels that take a store's vectors from `first` on, item_vectors to a work-item. */
enum { RANGE_STORE, RANGE_DST, RANGE_CONSTANTS, RANGE_BUFFERS };
typedef struct {
    clg_long at[RANGE_BUFFERS];
    store_layout store;
    int first, item_vectors;
} range_params;

/* A query's elements are padded with zeros to a multiple of this. */
#define QUERY_PADDING 16

enum {
    RESCORE_QUERIES,
    RESCORE_STORE,
    RESCORE_VALUES,
    RESCORE_INDICES,
    RESCORE_WORKSPACE,
    RESCORE_CONSTANTS,
    RESCORE_BUFFERS
};
typedef struct {
    clg_long at[RESCORE_BUFFERS];
    store_layout store;
    clg_long query_stride, element_stride;
    clg_long k, earlier; /* the second counts the vectors before these, whose best the results hold */
    /* In the workspace, for each query: its rounded elements and their scale, its elements, the maxima of all
     * chunks, the indices of the best chunks, and room for entries. */
    clg_long rounded_at, scales_at, elements_at, maxima_at, maxima_stride, listed_at, entries_at, capacity;
    clg_long parts_at, scratch_at;        /* scan.cl's entries, and its work-items' room */
    clg_long shortest_bits, longest_bits; /* of the lengths that are not 0 */
    int chunk_shift, listed;              /* with no chunks listed, there are no maxima either */
    int leading, first_group;             /* the first counts the listed chunks that are not spares */
    int rows, parts, block_rows, unused;  /* without scan.cl there are no parts */
    /* Bounds on a product's error, as shares of the product of two lengths: from summing, and from rounding
     * the vectors. */
    float sum_error, vector_error;
} rescore_params;

#endif
