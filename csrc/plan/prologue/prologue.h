/* The dispatches that convert an operand, and so precede a product. */
#ifndef CLG_PROLOGUE_H
#define CLG_PROLOGUE_H

#include "plan/operand/activations.h"

/* Copies src to dst, converting as NumPy's astype does, with one program for all dtypes. A complex dst is
 * plain. */
void clg_plan_cast(clg_plan *plan, const clg_device_facts *facts, const clg_batches *batches,
                   const clg_matrix *src, const clg_matrix *dst);
/* Copies and converts tensors of one shape, either of which may be packed. It also sums the columns of a dst
 * that has room for that. */
clg_status clg_plan_tensor_copy(clg_plan *plan, const clg_device_facts *facts, const clg_tensor *src,
                                const clg_tensor *dst, clg_error *err);
/* Replaces `matrix` by a copy in the workspace, which holds a broadcast matrix once. */
void clg_plan_repack(clg_plan *plan, const clg_device_facts *facts, const clg_batches *batches,
                     clg_matrix *matrix, clg_dtype dtype, const clg_layout *layout);
/* The same for a layout of padded rows, after which the matrix is described as plain. */
void clg_plan_padded_rows(clg_plan *plan, const clg_device_facts *facts, const clg_batches *batches,
                          clg_matrix *matrix, clg_dtype dtype, const clg_layout *rows);

/* Computes matrix->sums in the workspace, unless it has them. */
void clg_plan_missing_sums(clg_plan *plan, const clg_device_facts *facts, const clg_batches *batches,
                           clg_matrix *matrix);

/* The parameters are (blocks along K, blocks along N), with these strides in elements. */
clg_status clg_plan_pack_weights(clg_plan *plan, const clg_device_facts *facts, const clg_weights *w,
                                 const clg_quantized *given, const int64_t scale_strides[2], clg_error *err);
/* With two levels, this comes first, and takes the super-blocks' scales and offsets in the same way. */
void clg_plan_pack_super_scales(clg_plan *plan, const clg_device_facts *facts, const clg_weights *w,
                                const clg_quantized *given, const int64_t scale_strides[2]);
/* From the run's `a`. `params` describes the array; `columns` is optional. */
void clg_plan_unpack_weights(clg_plan *plan, const clg_device_facts *facts, const clg_weights *w,
                             unpack_params params, const int64_t *columns, clg_ref dst);
/* Replaces the product's quantized b by floats in the workspace. */
void clg_dequantize_weights(clg_plan *plan, const clg_device_facts *facts, clg_product *product);

/* Has `a`, a dense matrix of all the tokens, hold the activations in this layout. That takes a dispatch
 * unless the layout is fused. Returns where they are written, since `a` cannot describe tiles. */
clg_ref clg_plan_activations(clg_plan *plan, const clg_device_facts *facts, const clg_activations *acts,
                             clg_activations_layout layout, const clg_batches *batches, clg_matrix *a);
/* Whether fused_quantizer.cl can quantize the product's activations. */
bool clg_can_fuse_quantizer(const clg_product *product);
/* The defines and parameters of that file. */
void clg_define_fused_quantizer(clg_plan *plan, clg_dispatch *dispatch, const clg_device_facts *facts,
                                const clg_activations *acts);

/* Lists the segments, of at most so many rows, and writes the sorted x. */
void clg_plan_sort_by_expert(clg_plan *plan, const clg_device_facts *facts, clg_routing *routing,
                             int64_t segment_rows);

/* A dispatch of `groups` work-groups for each matrix of dst, with the buffers of PACK_*. */
clg_dispatch *clg_add_matrix_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                      const clg_kernel_source *source, const clg_batches *batches,
                                      const clg_batched *src, const clg_batched *dst, int64_t groups,
                                      batch_map *map);
/* A dispatch with the QUANT_ARGUMENTS of quant_arguments.cl. `parameters` supplies all but src and dst. */
clg_dispatch *clg_add_quant_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                     const clg_kernel_source *source, int64_t items, clg_ref src,
                                     const clg_quantized *parameters, clg_ref dst);

#endif
