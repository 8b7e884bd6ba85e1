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

typedef VECTOR(float, CODEC_LANES) lanes;

/* Lanes as a vector and as an array, which the codec takes. */
typedef union {
    lanes all;
    float each[CODEC_LANES];
} lane_values;

/* A triangular solve keeps the rows to come in a window, and a square of the factor in local memory with each
 * row starting at its diagonal. A step then has only constant indices, so a GPU holds the window in
 * registers. */
#define LOCAL_SQUARE(name) local float name[PANEL][PANEL] __attribute__((aligned(16)))

INLINE void slide_window(lanes *window, int width, local const float *shares, lanes value)
{
    UNROLLED
    for (int i = 1; i < width; i++) window[i - 1] = window[i] + shares[i] * value;
}

/* For a work-group that shares the entries of such a square. */
enum { ITEMS_ACROSS = GROUP_SIZE < PANEL ? GROUP_SIZE : PANEL, ITEMS_DOWN = GROUP_SIZE / ITEMS_ACROSS };
#define ITEM_ROW ((int)get_local_id(0) / ITEMS_ACROSS)
#define ITEM_COLUMN ((int)get_local_id(0) % ITEMS_ACROSS)
#define FOR_EACH_ENTRY(row, column)                                                                          \
    LANE_LOOP                                                                                                \
    for (int down = 0, row = ITEM_ROW; down < PANEL; down += ITEMS_DOWN, row += ITEMS_DOWN)                  \
        for (int across = 0, column = ITEM_COLUMN; across < PANEL;                                           \
             across += ITEMS_ACROSS, column += ITEMS_ACROSS)
