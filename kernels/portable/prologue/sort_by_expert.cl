/* Grouping a layer's rows by expert, for experts.cl: a counting sort. Every work-group counts all the ids,
 * which takes less time than a second launch, and then moves its own rows. A GPU may put those of one expert
 * in any order, on which no result depends.
 *
 * Compile time: ID_T; VECTOR_BYTES, which divides a row and is at most 16.
 * Run time:     there are at most MOST_SORTED_EXPERTS. Ids outside the stack count as one more. */

#define CHUNK_T JOIN(CHUNK_, VECTOR_BYTES)
#define CHUNK_1 uchar
#define CHUNK_2 ushort
#define CHUNK_4 uint
#define CHUNK_8 uint2
#define CHUNK_16 uint4

/* A work-item has so many loads on their way. */
#define AT_ONCE (GROUP_SIZE > 1 ? 8 : 1)
/* The work-items that copy a row together. The first so many also share the bins. */
#define TEAM (GROUP_SIZE < 32 ? GROUP_SIZE : 32)

INLINE uint bin_of(global const ID_T *ids, int index, int experts)
{
    return min((ulong)ids[index], (ulong)experts);
}

/* Counts the ids from `first` on in one set of bins, and those before it in the other. */
INLINE void count_ids(local int *earlier, local int *later, global const ID_T *ids, int first,
                      const sort_params p)
{
    for (uint start = get_local_id(0); start < p.rows; start += AT_ONCE * GROUP_SIZE) {
        uint bins[AT_ONCE];
        UNROLLED
        for (uint i = 0; i < AT_ONCE; i++)
            bins[i] = bin_of(ids, min(start + i * GROUP_SIZE, p.rows - 1u), p.experts);
        UNROLLED
        for (uint i = 0, index = start; i < AT_ONCE; i++, index += GROUP_SIZE) {
            local int *count = (index < first ? earlier : later) + bins[i];
            if (index < p.rows) GROUP_SIZE > 1 ? atomic_inc(count) : ++*count;
        }
    }
}

/* The rows of a bin, and its segments. */
INLINE int2 size_of_bin(int rows, const sort_params p)
{
    return (int2)(rows, (rows + p.segment_rows - 1) / p.segment_rows);
}

/* For a team. */
INLINE void copy_chunks(global char *to, global const char *from, long bytes)
{
    for (long first = get_local_id(0) % TEAM * VECTOR_BYTES; first < bytes;
         first += AT_ONCE * TEAM * VECTOR_BYTES) {
        CHUNK_T chunks[AT_ONCE];
        UNROLLED
        for (int i = 0; i < AT_ONCE; i++)
            if (first + i * TEAM * VECTOR_BYTES < bytes)
                chunks[i] = UNALIGNED(CHUNK_T, from + first + i * TEAM * VECTOR_BYTES);
        UNROLLED
        for (int i = 0; i < AT_ONCE; i++)
            if (first + i * TEAM * VECTOR_BYTES < bytes)
                UNALIGNED(CHUNK_T, to + first + i * TEAM * VECTOR_BYTES) = chunks[i];
    }
}

KERNEL sort_by_expert(global const char *restrict ids_buffer, global const char *restrict x_buffer,
                      global char *segments_buffer, global char *order_buffer, global char *dst_buffer,
                      const sort_params p)
{
    local int places[MOST_SORTED_EXPERTS + 1], later[MOST_SORTED_EXPERTS + 1];
    local int2 shares[TEAM];
    global const ID_T *ids = (global const ID_T *)(ids_buffer + p.at[SORT_IDS]);
    global int *order = (global int *)(order_buffer + p.at[SORT_ORDER]);
    global int4 *segments = (global int4 *)(segments_buffer + p.at[SORT_SEGMENTS]);
    const int item = get_local_id(0), first_row = GROUP_INDEX * p.group_rows,
              rows = min(p.group_rows, p.rows - first_row);
    for (int bin = item; bin <= p.experts; bin += GROUP_SIZE) places[bin] = later[bin] = 0;
    await_previous_kernel();
    barrier(CLK_LOCAL_MEM_FENCE);
    count_ids(places, later, ids, first_row, p);
    barrier(CLK_LOCAL_MEM_FENCE);

    const int share = p.experts / TEAM + 1, first = item * share, end = min(first + share, p.experts + 1);
    int2 own = 0, before = 0, all = 0;
    for (int bin = first; bin < end; bin++) own += size_of_bin(places[bin] + later[bin], p);
    if (item < TEAM) shares[item] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int other = 0; other < TEAM; other++) all += shares[other], before = other < item ? all : before;
    for (int bin = first; bin < end; bin++) {
        const int count = places[bin] + later[bin];
        for (int row = 0; row < count && !first_row; row += p.segment_rows)
            segments[before.y++] = (int4)(bin < p.experts ? bin : NO_EXPERT, before.x + row,
                                          min(count - row, p.segment_rows), 0);
        places[bin] += before.x;
        before.x += count;
    }
    for (int i = all.y + item; i < p.segments && !first_row; i += GROUP_SIZE) segments[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    /* `later` now takes the places of so many rows at a time. */
    for (int done = 0; done < rows; done += MOST_SORTED_EXPERTS) {
        const int count = min(rows - done, MOST_SORTED_EXPERTS), start = first_row + done;
        for (int i = item; i < count; i += GROUP_SIZE)
            order[later[i] = atomic_inc(places + bin_of(ids, start + i, p.experts))] = start + i;
        barrier(CLK_LOCAL_MEM_FENCE);
        /* Where rows are fewer than teams, each comes in pieces. */
        const int pieces = max(GROUP_SIZE / TEAM / count, 1);
        const long piece_bytes = (p.row_bytes / VECTOR_BYTES + pieces - 1) / pieces * VECTOR_BYTES;
        for (int i = item / TEAM; i < count * pieces; i += GROUP_SIZE / TEAM) {
            const long at = i % pieces * piece_bytes;
            copy_chunks(dst_buffer + p.at[SORT_DST] + later[i / pieces] * p.row_bytes + at,
                        x_buffer + p.at[SORT_X] + (start + i / pieces) / p.ids_per_row * p.row_bytes + at,
                        min(piece_bytes, p.row_bytes - at));
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
