/* How the methods' kernels take their buffers and share their work. Buffers may be parts of one.
 *
 * Compile time: CODEC_LANES. */
#pragma once

#include "methods/params.h"

#define GRID_KERNEL(name, params_type)                                                                       \
    KERNEL name(global char *buffer_0, global char *buffer_1, global char *buffer_2, global char *buffer_3,  \
                global char *buffer_4, global char *buffer_5, global char *buffer_6, const params_type p)
#define BUFFER(type, index) ((global type *)(buffer_##index + p.at[index]))

#define GROUPS_ACROSS ((uint)(p.columns + p.group_columns - 1) / p.group_columns)
#define ROW ((long)(GROUP_INDEX / GROUPS_ACROSS))
#define FIRST_COLUMN ((int)(GROUP_INDEX % GROUPS_ACROSS) * p.group_columns)
#define FOR_EACH_COLUMN(column)                                                                              \
    for (long column = FIRST_COLUMN + (int)get_local_id(0),                                                  \
              end = min(FIRST_COLUMN + p.group_columns, p.columns);                                          \
         column < end; column += GROUP_SIZE)
