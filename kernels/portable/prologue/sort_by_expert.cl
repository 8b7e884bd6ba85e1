/* Grouping a layer's rows by expert, for experts.cl: a counting sort in one work-group, and a gather. A GPU
 * may put an expert's rows in any order, on which no result depends.
 *
 * Compile time: ID_T; VECTOR_BYTES, which divides a row and is at most 16.
 * Run time:     there are at most MOST_SORTED_EXPERTS. Ids outside the stack count as one more. */

INLINE uint bin_of(global const ID_T *ids, int index, int experts)
{
    return min((ulong)ids[index], (ulong)experts);
}

/* The rows of a bin, and its segments. */
INLINE int2 size_of_bin(int rows, const sort_params p)
{
    return (int2)(rows, (rows + p.segment_rows - 1) / p.segment_rows);
}

KERNEL sort_by_expert(global const char *restrict ids_buffer, global char *restrict order_buffer,
                      global char *restrict segments_buffer, const sort_params p)
{
    local int bins[MOST_SORTED_EXPERTS + 1];
    local int2 shares[GROUP_SIZE];
    global const ID_T *ids = (global const ID_T *)(ids_buffer + p.at[SORT_SRC]);
    global int *order = (global int *)(order_buffer + p.at[SORT_ORDER]);
    global int4 *segments = (global int4 *)(segments_buffer + p.at[SORT_DST]);
    const int item = get_local_id(0), share = p.experts / GROUP_SIZE + 1, first = item * share,
              end = min(first + share, p.experts + 1);
    for (int bin = first; bin < end; bin++) bins[bin] = 0;
    await_previous_kernel();
    for (int i = item; i < p.segments; i += GROUP_SIZE) segments[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
#pragma unroll 4
    for (int i = item; i < p.rows; i += GROUP_SIZE) atomic_inc(bins + bin_of(ids, i, p.experts));
    barrier(CLK_LOCAL_MEM_FENCE);

    int2 own = 0, before = 0;
    for (int bin = first; bin < end; bin++) own += size_of_bin(bins[bin], p);
    shares[item] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int other = first < end ? item - 1 : -1; other >= 0; other--) before += shares[other];
    for (int bin = first; bin < end; bin++) {
        const int rows = bins[bin];
        for (int row = 0; row < rows; row += p.segment_rows)
            segments[before.y++] =
                (int4)(bin < p.experts ? bin : NO_EXPERT, before.x + row, min(rows - row, p.segment_rows), 0);
        bins[bin] = before.x;
        before.x += rows;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 4
    for (int i = item; i < p.rows; i += GROUP_SIZE) order[atomic_inc(bins + bin_of(ids, i, p.experts))] = i;
}

#define CHUNK_T JOIN(CHUNK_, VECTOR_BYTES)
#define CHUNK_1 uchar
#define CHUNK_2 ushort
#define CHUNK_4 uint
#define CHUNK_8 uint2
#define CHUNK_16 uint4

/* A work-group copies one row. */
KERNEL gather_rows(global const char *restrict x_buffer, global const char *restrict order_buffer,
                   global char *restrict dst_buffer, const sort_params p)
{
    await_previous_kernel();
    const uint row = ((global const uint *)(order_buffer + p.at[SORT_ORDER]))[GROUP_INDEX] / p.ids_per_row;
    global const char *from = x_buffer + p.at[SORT_SRC] + row * p.row_bytes;
    global char *to = dst_buffer + p.at[SORT_DST] + GROUP_INDEX * p.row_bytes;
#pragma unroll 4
    for (long at = get_local_id(0) * VECTOR_BYTES; at < p.row_bytes; at += GROUP_SIZE * VECTOR_BYTES)
        UNALIGNED(CHUNK_T, to + at) = UNALIGNED(CHUNK_T, from + at);
}
