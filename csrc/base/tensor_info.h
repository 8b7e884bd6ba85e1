/* Facts about valid tensors. */
#ifndef CLG_TENSOR_INFO_H
#define CLG_TENSOR_INFO_H

#include "clgemm/tensor.h"

int64_t clg_element_count(const clg_tensor_info *info);
bool clg_same_shape(const clg_tensor_info *a, const clg_tensor_info *b);
/* And without gaps. */
bool clg_is_row_major(const clg_tensor_info *info);
/* The same memory with the axes in reverse order. */
clg_tensor_info clg_transposed(const clg_tensor_info *info);

#endif
