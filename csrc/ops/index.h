/* What an index holds, for index.c, which fills it, and search.c. */
#ifndef CLG_OPS_INDEX_H
#define CLG_OPS_INDEX_H

#include "ops/operators.h"
#include "plan/op/search/store.h"

typedef struct {
    clg_store store;
    clg_span memory;
} clg_segment;

typedef struct clg_search clg_search;
enum { CLG_SEARCHES_KEPT = 8 };

/* Where a vector lies depends on its number and its format, but not on the calls that added it. */
struct clg_index {
    clg_context *ctx;
    clg_metric metric;
    clg_store first; /* an empty store for the first vectors; without a dtype before there are any */
    float codebook[CODEBOOK_SIZE];
    clg_segment *segments;
    int64_t segment_count, count;
    clg_search *searches[CLG_SEARCHES_KEPT]; /* most recently used first */
};

void clg_forget_searches(clg_index *index);

/* What is left of a span after so many bytes. */
static inline clg_span clg_span_after(clg_span span, int64_t bytes)
{
    const size_t skipped = (size_t)clg_min(bytes, (int64_t)span.size_bytes);
    return (clg_span){span.mem, span.offset_bytes + skipped, span.size_bytes - skipped};
}

#endif
