/* The best key of every chunk of a row: the one pass in which `select` reads all of x.
 *
 * The k best entries lie in the k best chunks, ranked by their best key and then by position: an entry of any
 * other chunk is beaten by one entry of each of those. That holds for any data, so selection reads at most k
 * chunks again. A long row of maxima gets maxima of its own.
 *
 * Compile time: TEAM, the work-items that read one chunk together.
 * Run time:     top_level is the level to write; a work-group takes part_length chunks of one row. */

#include "topk/keys.cl"

#define TEAMS (GROUP_SIZE / TEAM)

KERNEL chunk_maxima(TOPK_ARGUMENTS)
{
    const uint group = GROUP_INDEX, parts = p.parts, item = get_local_id(0);
    const topk_row row = OPEN_ROW(group / parts);
    const key_row below = OPEN_LEVEL(row, p.top_level - 1);
    global KEY_T *maxima = MAXIMA(row, p.top_level);
    const int shift = OF_LEVEL(chunk_shift, p.top_level - 1);
    const index_t first = group % parts * p.part_length;
    const index_t end = min(first + (index_t)p.part_length, (index_t)OF_LEVEL(level_length, p.top_level));

#if TEAM == 1
    for (index_t chunk = first + item; chunk < end; chunk += GROUP_SIZE)
        maxima[chunk] = best_in_range(below, chunk << shift, (chunk + 1) << shift, 1);
#else
    /* Here part_length is TEAMS. */
    local KEY_T shares[TEAM][TEAMS + 1];
    const index_t chunk = first + item / TEAM;
    shares[item % TEAM][item / TEAM] =
        best_in_range(below, (chunk << shift) + item % TEAM * VECTOR_WIDTH, (chunk + 1) << shift, TEAM);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (first + item < end) {
        KEY_T best = 0;
        for (int member = 0; member < TEAM; member++) best = max(best, shares[member][item]);
        maxima[first + item] = best;
    }
#endif
}
