/* A plan is plain data: the kernels to launch, and the memory they need. Planners write it from device
 * facts and a description, without calling OpenCL; the executor runs any plan. */
#ifndef CLG_PLAN_H
#define CLG_PLAN_H

#include "base/sources.h"
#include "clgemm/operator.h"
#include "common/params.h"
#include "methods/params.h"
#include "search/params.h"
#include "tensor/params.h"

/* The spans of clg_run_args and clg_parameters, and the operator's own constants. */
typedef enum {
    CLG_SLOT_NONE,
    CLG_SLOT_A,
    CLG_SLOT_B,
    CLG_SLOT_C,
    CLG_SLOT_SCALES,
    CLG_SLOT_ZERO_POINTS,
    CLG_SLOT_OFFSETS,
    CLG_SLOT_EXPERTS,
    CLG_SLOT_DST,
    CLG_SLOT_INDICES,
    CLG_SLOT_WORKSPACE,
    CLG_SLOT_CONSTANTS,
    CLG_SLOT_COUNT
} clg_slot;

typedef struct {
    clg_slot slot;
    int64_t offset_bytes;
} clg_ref;

/* What a run demands of a span. With no bytes, the span is not looked at. */
typedef struct {
    const char *name;
    int64_t bytes, alignment_bytes;
} clg_extent;

#define CLG_PORTABLE_PARAMS                                                                                  \
    clg_long at[MATMUL_BUFFERS];                                                                             \
    matmul_params matmul;                                                                                    \
    pack_params pack;                                                                                        \
    cast_params cast;                                                                                        \
    weights_params weights;                                                                                  \
    unpack_params unpack;                                                                                    \
    item_params items;                                                                                       \
    choose_params choose;                                                                                    \
    clip_params clip;                                                                                        \
    gather_params gather;                                                                                    \
    grid_params grid;                                                                                        \
    sweep_params sweep;                                                                                      \
    activations_params activations;                                                                          \
    sort_params sort;                                                                                        \
    topk_params topk;                                                                                        \
    move_params move;                                                                                        \
    range_params range;                                                                                      \
    rescore_params rescore;

typedef union {
    CLG_PORTABLE_PARAMS
    tma_params tma;
} clg_params;

/* Every device takes 1024 bytes of arguments, and one with TMA takes 4096. */
_Static_assert(sizeof(union {CLG_PORTABLE_PARAMS}) + MATMUL_BUFFERS * sizeof(void *) <= 1024 &&
                   sizeof(tma_params) + MATMUL_BUFFERS * sizeof(void *) <= 4096,
               "the arguments are too large");

/* No kernel has a larger array in local memory. */
#define CLG_LARGEST_LOCAL_ARRAY (1 << 20)

/* The rough time of a launch on a device with a watchdog: a twentieth of what Windows allows. */
#define CLG_WATCHED_LAUNCH_NS 100000000

typedef struct {
    int64_t groups;
    int64_t most_groups; /* in one launch; less than `groups` only if it is divisible */
    int group_size;
    int buffer_count;
    clg_ref buffers[MATMUL_BUFFERS];
    size_t params_bytes;
    clg_params params;
    /* Its time to within a factor of a few, on the long side; 0 for a dispatch that only serves another. */
    int64_t rough_ns;
    bool is_divisible;     /* ranges of its work-groups can be launched apart */
    bool is_uneven;        /* rough_ns is its worst case, which any of those ranges may meet */
    size_t first_group_at; /* the offset in `params` of the int that says where such a range starts */
    bool is_dependent;     /* it may start early; see dependent_launch.cl */
    int64_t graph_bytes;   /* of zeroed memory that a captured launch owns, at matmul.graph_memory */
    bool uses_tma;         /* so that its params are tma_params */
    bool takes_epoch;      /* in matmul.epoch */
} clg_launch;

typedef struct {
    const clg_kernel_source *source;
    int max_registers; /* per work-item; 0 leaves it to the compiler */
    bool is_compiled;  /* already, so that it keeps no defines */
    char defines[2560];
    const char *preamble[12]; /* the prelude and the decoders that the defines call for, then NULL */
    clg_launch launch;
} clg_dispatch;

/* The longest plan is a radix sort of 64-bit keys. */
#define CLG_MAX_DISPATCHES 24

typedef struct {
    clg_summary summary;
    clg_extent extents[CLG_SLOT_COUNT];
    unsigned capabilities; /* that the dispatches rely on */
    char *constants;       /* owned; the contents of CLG_SLOT_CONSTANTS */
    char warning[256];
    bool out_of_memory;
    bool checks_only; /* made for no device: it ends at the results' descriptions */
    int dispatch_count;
    clg_dispatch dispatches[CLG_MAX_DISPATCHES];
} clg_plan;

#endif
