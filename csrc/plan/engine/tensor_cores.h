/* What the engines for NVIDIA's tensor cores share. */
#ifndef CLG_TENSOR_CORES_H
#define CLG_TENSOR_CORES_H

#include "plan/engine/engine.h"

enum { WARP = 32, CHUNK_BYTES = 16, MMA_BYTES = 32, STEP_BYTES = 128 };
/* The adjacent columns that a lane has accumulators for, by the layout of b: see fragments.cl. */
enum { WIDTH_IN_TILES = 8, WIDTH_OTHERWISE = 2, LANES_OF_A_ROW = 4 };
/* The kernels count the bytes of a row in 32 bits. */
enum { MAX_K = 1 << 27 };

/* Members of clg_engine. */
void clg_fit_step(clg_variant *variant, clg_dtype dtype);
clg_layout clg_tensor_core_layout(const clg_variant *variant, clg_dtype dtype);
bool clg_reads_tiles(const clg_variant *variant, const clg_product *product);
bool clg_rows_are_aligned(const clg_product *product);
bool clg_rows_are_whole_chunks(const clg_product *product);
const char *clg_why_no_im2col_chunks(const clg_variant *variant, const clg_device_facts *facts,
                                     const clg_product *product);

bool clg_is_whole_chunks(const clg_matrix *a, int64_t elements);
bool clg_batches_are_aligned(const clg_product *product, const clg_matrix *operand);

/* How mma() multiplies, where that is not by one instruction of compute capability 8.0. */
typedef struct {
    bool is_turing, widens_to_half, is_3xtf32, b_has_tf32_pairs;
} clg_mma_form;

/* The defines of mma_sync.cl for tensor cores that multiply these dtypes, of im2col_chunks.cl, and of
 * mma_tile.cl. */
void clg_define_mma(clg_dispatch *dispatch, clg_dtype a, clg_dtype b, clg_mma_form form);
void clg_define_im2col_chunks(clg_dispatch *dispatch, const clg_product *product, int copying_warps);
void clg_define_warps(clg_dispatch *dispatch, const clg_variant *variant);

/* A tile dispatch with the defines of its tile and pipeline. The second adds those of mma_sync.cl. */
clg_dispatch *clg_add_pipelined_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                         const clg_product *product, const clg_choice *choice,
                                         const clg_kernel_source *source, int warps, int vector_width);
clg_dispatch *clg_add_tensor_core_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                           const clg_product *product, const clg_choice *choice,
                                           const clg_kernel_source *source, int warps);
/* Launches only one wave of work-groups, which then take the tiles in turn. */
void clg_make_persistent(clg_launch *launch, const clg_device_facts *facts, int groups_per_unit);
/* Gives a launch the matrices of tensor_maps.cl, and room for each work-group to write their maps. */
void clg_add_tensor_maps(clg_plan *plan, clg_launch *launch, const boxed_matrix *matrices, int count);

#endif
