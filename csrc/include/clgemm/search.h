/* Exhaustive nearest-neighbour search; docs/search.md has the rules.
 *
 * An index keeps its own copy of the vectors, on one device. Only one thread at a time may use it. */
#ifndef CLGEMM_SEARCH_H
#define CLGEMM_SEARCH_H

#include "clgemm/format.h"

typedef enum { CLG_METRIC_DOT, CLG_METRIC_COSINE, CLG_METRIC_L2 } clg_metric;

typedef struct clg_index clg_index;

/* The first call of clg_index_add(), which may have no vectors, fixes their length and their type. */
CLG_API clg_status clg_index_create(clg_context *ctx, clg_metric metric, clg_index **out, clg_error *err);
/* Accepts NULL. Searches that are already enqueued complete. */
CLG_API void clg_index_destroy(clg_index *index);

typedef struct {
    clg_tensor_info values; /* (n, d) */
    clg_span data;
    /* Without a dtype, the values are floats. Every call must name the same dtype, bits and codebook, and
     * have as many terms share a scale. Blocks along axis 0 must be of 1. */
    clg_format format;
    clg_parameters parameters;
    /* Optional, for a format with a scale for each of the d terms: its parameters are those of the vectors
     * that were added last. Without this, such vectors start a buffer of their own. */
    bool repeats_parameters;
    int64_t
        more_to_come; /* optional: the vectors that later calls will add, for which room is made at once */
} clg_vectors;

/* Waits for the device. Vectors that are not finite are CLG_INVALID. After any failure, none was added. */
CLG_API clg_status clg_index_add(clg_index *index, const clg_vectors *vectors, clg_error *err);
/* Forgets the vectors from `count` on. */
CLG_API void clg_index_truncate(clg_index *index, int64_t count);

CLG_API int64_t clg_index_count(const clg_index *index);
/* The device memory that it holds. */
CLG_API size_t clg_index_bytes(const clg_index *index);
/* Enqueues a copy of the values of `count` vectors, from `first` on, into a row-major (count, d). */
CLG_API clg_status clg_index_read(const clg_index *index, int64_t first, int64_t count, clg_span dst,
                                  clg_error *err);

typedef struct {
    clg_tensor_info queries; /* (d,) or (m, d), of any real dtype */
    int64_t k;
    clg_kernel kernel; /* of the product, by name or by family */
} clg_search_desc;

/* The summary describes the two results, which are row-major, and the product over the first vectors, if
 * there is one. Its workspace is what a search takes from the context's pool. */
CLG_API clg_status clg_search_validate(clg_index *index, const clg_search_desc *desc, clg_summary *summary,
                                       clg_error *err);
/* Enqueues a search that takes the queries as `a`, and writes `dst` and `indices`. It takes no workspace. A
 * query that is not finite gets values of NaN. The index keeps what it configured for
 * the last few descriptions. */
CLG_API clg_status clg_search_run(clg_index *index, const clg_search_desc *desc, const clg_run_args *args,
                                  clg_error *err);

#endif
