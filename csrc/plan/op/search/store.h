/* A *store* is one buffer of an index: vectors laid out as the b of a product, with room for more. These are
 * the planners that fill, join, read and search stores. */
#ifndef CLG_PLAN_STORE_H
#define CLG_PLAN_STORE_H

#include "plan/prologue/prologue.h"

/* The width of every layout's strips divides this, and so does a store's capacity. */
#define CLG_STORE_UNIT 128

typedef struct {
    int kind; /* STORED_AS_* */
    clg_metric metric;
    clg_dtype dtype;
    bool is_plain;     /* the vectors came as floats, without a format */
    clg_format format; /* of the (n, d) values, with an axis that is not negative */
    int64_t size_k;
    int64_t block_k;   /* that share a scale */
    clg_layout layout; /* unless it holds weights */

    int64_t count, capacity, bytes, length_terms_at;
    clg_weights weights;      /* unless it holds floats */
    double shortest, longest; /* bounds on the lengths that are not 0 */
} clg_store;

/* store.c. Checks the vectors, and describes an empty store for their like. */
clg_status clg_describe_store(const clg_device_facts *facts, clg_metric metric, const clg_vectors *vectors,
                              clg_store *store, clg_error *err);
void clg_set_capacity(clg_store *store, int64_t least);
int64_t clg_largest_capacity(const clg_device_facts *facts, const clg_store *store);
/* The scales that each vector has to itself. */
int64_t clg_own_scales(const clg_store *store);
/* Whether all its vectors share one scale for each dimension. */
bool clg_shares_parameters(const clg_store *store);
/* Whether both decode their vectors alike, apart from any parameters that those share. */
bool clg_stores_match(const clg_store *a, const clg_store *b);

static inline clg_dtype clg_score_dtype(const clg_store *store)
{
    return store->dtype == CLG_FLOAT64 ? CLG_FLOAT64 : CLG_FLOAT32;
}
/* Whether tensor cores can multiply its weights, as bfloat16. */
bool clg_suits_tensor_cores(const clg_device_facts *facts, const clg_store *store);
/* Its (d, count) elements, unless it holds weights. */
clg_tensor clg_store_tensor(const clg_store *store, clg_slot slot);
void clg_use_store(clg_plan *plan, clg_slot slot, const clg_store *store);

/* The vectors that a work-item reads at once, which is at most `most`. */
int clg_store_lanes(const clg_device_facts *facts, const clg_store *store, int most);
/* Sets the defines of vectors.cl. */
store_layout clg_define_store(clg_plan *plan, clg_dispatch *dispatch, const clg_store *store, int lanes);

/* Takes the values as `a`, with their parameters. Writes the store to `dst`, and the lengths to `indices`. */
typedef struct {
    const clg_store *store;
    clg_tensor_info values;
} clg_store_fill_desc;

/* Appends the vectors of `a` to those of `dst`, which has the room. */
typedef struct {
    const clg_store *src, *dst;
} clg_store_move_desc;

/* Copies some values of `a` to a row-major `dst`. */
typedef struct {
    const clg_store *store;
    int64_t first, count;
} clg_store_read_desc;

/* Ranks the vectors of `b` for the queries in `a`, together with the best of the `earlier` vectors, which
 * `dst` and `indices` hold. */
typedef struct {
    const clg_store *store;
    clg_tensor_info queries;  /* (m, d) */
    bool queries_are_aligned; /* to CLG_SPAN_ALIGNMENT */
    int64_t k, earlier;
    clg_kernel kernel;
} clg_search_step_desc;

extern const clg_planner clg_store_fill_planner, clg_store_move_planner, clg_store_read_planner,
    clg_search_step_planner;

#endif
