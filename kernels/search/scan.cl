/* Scores every vector directly, for a CPU and a large k. A work-item takes a block of queries over one *part*
 * of the store, and leaves each query's k best entries of that part to rescore.cl.
 *
 * It is a product with rescore.cl's order of sums, and so with its bits. Two vectors' worth of lanes, a
 * *panel*, are decoded once, and then meet each tile of TILE_QUERIES queries in registers.
 *
 * Compile time: those of scores.cl and winners.cl; TILE_QUERIES; MOST_QUERIES, of a block.
 * Run time:     a work-item's scratch memory has room for a panel, and then for its tiles of queries. */

#include "search/scores.cl"
#include "search/winners.cl"

#define PANEL_VECTORS (2 * LANES)
/* A block of one tile decodes as it sums, which keeps memory busy. */
#define KEEPS_PANEL (MOST_QUERIES > TILE_QUERIES)
#define STEP_K (KEEPS_PANEL ? 1 : PIECE_K)

/* Runs of panels are taken a prime number apart, so that rising scores do not make every vector a winner. */
INLINE uint nth_panel(uint n, uint panels)
{
    const uint run = KEEPS_PANEL ? 4 : 32, runs = panels / run;
    return n / run < runs ? n / run * 2654435761ul % runs * run + n % run : n;
}

typedef struct {
    const store *from;
    uint first;
    real_lanes factors[2];
    global real_lanes *kept;
    global const char *ahead; /* what to fetch meanwhile, and how much of it for each element */
    int ahead_bytes;
} panel;

INLINE void decode_pieces(real_lanes x[2 * PIECE_K], const panel *of, uint k)
{
    UNROLLED
    for (int side = 0; side < 2; side++) {
        real_lanes levels[PIECE_K];
        read_piece(levels, of->from, of->first + side * LANES, k);
        UNROLLED
        for (int t = 0; t < PIECE_K; t++) x[2 * t + side] = scale_exactly(levels[t], of->factors[side]);
    }
}

INLINE void keep_panel(const panel *of)
{
    NOT_UNROLLED
    for (long k = 0; k < of->from->layout.size_k; k += PIECE_K) {
        real_lanes x[2 * PIECE_K];
        decode_pieces(x, of, k);
        UNROLLED
        for (int i = 0; i < 2 * PIECE_K; i++) of->kept[2 * k + i] = x[i];
    }
}

INLINE void sum_tile(real_lanes sums[2 * TILE_QUERIES], panel *of, global const REAL_T *tile, bool subtracts)
{
    const int size_k = of->from->layout.size_k;
    real_lanes acc[2 * TILE_QUERIES] = {0}, x[2 * PIECE_K];
    NOT_UNROLLED
    for (long k = 0; k < size_k; k += STEP_K) {
        if (KEEPS_PANEL)
            x[0] = of->kept[2 * k], x[1] = of->kept[2 * k + 1];
        else
            decode_pieces(x, of, k);
        UNROLLED
        for (int t = 0; t < STEP_K; t++, tile += TILE_QUERIES, of->ahead += of->ahead_bytes) {
            if (t > 0 && k + t >= size_k) break;
            prefetch_lines(of->ahead, of->ahead_bytes / 2, 2);
            UNROLLED
            for (int i = 0; i < 2 * TILE_QUERIES; i++)
                acc[i] = add_term(acc[i], x[2 * t + i % 2], tile[i / 2], subtracts);
        }
    }
    UNROLLED
    for (int i = 0; i < 2 * TILE_QUERIES; i++) sums[i] = acc[i];
}

/* A query, and the least scores that can still win: before its worst winner, and after that one. */
typedef struct {
    query q;
    winners best;
    REAL_T bars[2];
} searcher;

INLINE uint take_highest_bit(uint *bits)
{
    const uint place = 31 - clz(*bits);
    *bits ^= 1 << place;
    return place;
}

/* Few scores reach their bars. Each lane gathers a bit for those, which takes no branches. */
INLINE void offer_tile(searcher *tile, int rows, real_lanes sums[2 * TILE_QUERIES], const store *from,
                       uint first, const rescore_params p)
{
    VECTOR(uint, LANES) reached = 0;
    for (int row = 0; row < rows; row++) {
        const REAL_T bar = tile[row].bars[p.earlier + first > index_of(tile[row].best.worst)];
        UNROLLED
        for (int side = 0; side < 2; side++) {
            const int i = 2 * row + side;
            sums[i] = scores_of_sums(sums[i], from, first + side * LANES, tile[row].q);
            reached |= AS(uint, LANES)(CONVERT(int, LANES)(!(sums[i] < bar))) & 1u << i;
        }
    }
    uint of_lane[LANES], lanes = 0;
    VSTORE(LANES)(reached, 0, of_lane);
    UNROLLED
    for (int lane = 0; lane < LANES; lane++) lanes |= (of_lane[lane] != 0) << lane;
    while (lanes)
        for (const uint lane = take_highest_bit(&lanes); of_lane[lane];) {
            const uint i = take_highest_bit(of_lane + lane), vector = first + i % 2 * LANES + lane;
            searcher *own = tile + i / 2;
            if (vector >= p.store.count) continue;
            offer(&own->best, entry_of(((const REAL_T *)(sums + i))[lane], p.earlier + vector));
            for (int after = 0; after < 2 && beats(own->best.worst, NO_ENTRY); after++)
                own->bars[after] = score_of(make_entry(key_of(own->best.worst) + after, 0));
        }
}

KERNEL scan(RESCORE_ARGUMENTS)
{
    local REAL_T shares[MEASURES][SHARES];
    const store from = OPEN_STORE();
    const uint part = GROUP_INDEX % p.parts, first_row = GROUP_INDEX / p.parts * p.block_rows;
    const int rows = min(p.block_rows, p.rows - (int)first_row), tiles = (rows - 1) / TILE_QUERIES + 1;
    global real_lanes *room = (global real_lanes *)WORKSPACE_ROW(
        REAL_T, p.scratch_at, PADDED_K * (long)(PANEL_VECTORS + p.block_rows), GROUP_INDEX);
    global REAL_T *elements = (global REAL_T *)(room + 2L * PADDED_K);

    searcher block[MOST_QUERIES];
    for (int r = 0; r < tiles * TILE_QUERIES; r++) {
        if (r < rows) {
            block[r].q =
                read_query(queries_buffer, workspace_buffer, first_row + r, (global REAL_T *)room, shares, p);
            block[r].best = open_winners(PART_ENTRIES(first_row + r, part), 0, p);
            block[r].bars[0] = block[r].bars[1] = -INFINITY;
        }
        global REAL_T *tile = elements + (long)(r - r % TILE_QUERIES) * PADDED_K;
        for (long k = 0; k < p.store.size_k; k++)
            tile[k * TILE_QUERIES + r % TILE_QUERIES] = ((global const REAL_T *)room)[k];
    }

    const uint all_panels = (p.store.count - 1) / PANEL_VECTORS + 1;
    const uint first_panel = (ulong)all_panels * part / p.parts,
               panels = (ulong)all_panels * (part + 1) / p.parts - first_panel;
    for (uint n = 0; n < panels; n++) {
        const uint first = (first_panel + nth_panel(n, panels)) * PANEL_VECTORS;
        panel own = {&from,
                     first,
                     {level_factors(&from, first), level_factors(&from, first + LANES)},
                     room,
                     find_vectors(&from, (first_panel + nth_panel(n + 1, panels)) * PANEL_VECTORS),
                     (PANEL_VECTORS * STORED_BYTES - 1) / tiles + 1};
        if (KEEPS_PANEL) keep_panel(&own);
        NOT_UNROLLED
        for (int row = 0; row < rows; row += TILE_QUERIES) {
            real_lanes sums[2 * TILE_QUERIES];
            if (p.store.metric == METRIC_L2)
                sum_tile(sums, &own, elements + (long)row * PADDED_K, true);
            else
                sum_tile(sums, &own, elements + (long)row * PADDED_K, false);
            offer_tile(block + row, min(TILE_QUERIES, rows - row), sums, &from, first, p);
        }
    }
    for (int r = 0; r < rows; r++) {
        winners *best = &block[r].best;
        settle(best, true);
        for (index_t rank = best->count; rank < p.k; rank++) best->entries[rank] = NO_ENTRY;
    }
}
