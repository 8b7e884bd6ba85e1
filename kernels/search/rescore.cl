/* The last step of a search, with a work-group for each query: scores the vectors of the most promising
 * chunks directly, and ranks them together with the results of earlier steps.
 *
 * The product has left the best score of every chunk, and the k best vectors lie in the k best chunks (see
 * topk/maxima.cl). The best chunks are *listed*, and the *leading* ones, a few more than k, are scored. That
 * settles it where the product is about as exact as a direct sum. It is not if it rounds its operands, or
 * overflows, or if a distance is much smaller than the squares that it is the difference of. Then every other
 * chunk that its error could have hidden a winner in follows: first among the *spares*, which are the rest of
 * the list, and if those run out, in a *sweep* over all. Scores are always those of the query as given.
 *
 * Most vectors of a leading chunk lose, and ranking them costs as much as scoring them. So only those above a
 * *bar* are ranked at first, and the others only if that leaves fewer than k. With HAS_RUNNERS_UP, the
 * product has also named each chunk's best vector and bounded the rest (see operand/output.cl). Then that
 * vector alone is scored at first, and the others only where their bound may win.
 *
 * In place of a score the product has q.x, q.x / |x|, or q.x - |x|^2 / 2. After scan.cl there is no product,
 * and only its parts are left to rank.
 *
 * Compile time: those of scores.cl and winners.cl; HAS_RUNNERS_UP; BURST; TEAM, the work-items that share a
 *               vector, which is 1 or, under PTX, BURST. */

#include "search/scores.cl"
#include "search/winners.cl"

#define ROW ((long)GROUP_INDEX)
/* The chunks that are looked at together. */
#define BATCH GROUP_SIZE
/* The expanded formula of a distance is trusted if it loses no more than this factor to cancellation. */
#define MOST_CANCELLATION 64

/* Adds the products of two pieces, or with `subtracts` their squared differences. */
INLINE real_lanes add_piece(real_lanes sum, const store *from, uint first, uint k, real_lanes factors,
                            const query q, bool subtracts)
{
    real_lanes levels[PIECE_K];
    REAL_T elements[PIECE_K];
    read_piece(levels, from, first, k);
    VSTORE(PIECE_K)(READ_ALIGNED(REAL_T, PIECE_K, q.elements + k), 0, elements);
    UNROLLED
    for (int t = 0; t < PIECE_K; t++)
        if (!subtracts || is_inside(from, k + t))
            sum = add_term(sum, scale_exactly(levels[t], factors), elements[t], subtracts);
    return sum;
}

#define TEAMMATE ((uint)get_local_id(0) % TEAM)
#define OWN_PIECES (BURST / TEAM)

/* For a whole team. On a GPU, loading a burst of pieces at once hides the latency of memory. Each place in a
 * burst has a sum of its own, so the result is the same with a team as without. */
INLINE real_lanes sum_along_k(const store *from, uint first, real_lanes factors, const query q,
                              bool subtracts)
{
    real_lanes sums[OWN_PIECES] = {0};
    uint k = 0;
#if BURST > 1
#if TEAM > 1
#pragma unroll 4
#else
    NOT_UNROLLED
#endif
    for (; k + BURST * PIECE_K <= from->layout.size_k; k += BURST * PIECE_K) {
        UNROLLED
        for (int i = 0; i < OWN_PIECES; i++)
            sums[i] = add_piece(sums[i], from, first, k + (TEAMMATE + i) * PIECE_K, factors, q, subtracts);
    }
    UNROLLED
    for (int gap = 1; gap < BURST; gap *= 2) {
#if TEAM > 1
        sums[0] += from_teammate(sums[0], gap, TEAM);
#else
        UNROLLED
        for (int i = 0; i < BURST; i += 2 * gap) sums[i] += sums[i + gap];
#endif
    }
#endif
    real_lanes sum = sums[0];
    NOT_UNROLLED
    for (; k < from->layout.size_k; k += PIECE_K) sum = add_piece(sum, from, first, k, factors, q, subtracts);
    return sum;
}

INLINE real_lanes score_vectors(const store *from, uint first, const query q)
{
    const real_lanes factors = level_factors(from, first);
    const real_lanes sums = from->layout.metric == METRIC_L2 ? sum_along_k(from, first, factors, q, true)
                                                             : sum_along_k(from, first, factors, q, false);
    return scores_of_sums(sums, from, first, q);
}

/* What the product can tell about the vectors that may still win. */
typedef struct {
    REAL_T least;     /* no chunk with a lower maximum holds one */
    uint end;         /* nor does any chunk from this one on */
    bool keeps_order; /* it ranks about as exactly as it sums */
} prospect;

/* The most that the residual adds to its product with a vector that is at most `farthest` long, and lies
 * within `radius` of the point that is `centre` far out along the query. */
INLINE REAL_T residual_bound(const query q, REAL_T farthest, REAL_T centre, REAL_T radius)
{
    return fmin(q.residual * farthest, q.along * centre + q.residual * radius);
}

INLINE prospect judge(const query q, entry worst, const rescore_params p)
{
    const REAL_T shortest = REAL_OF(p.shortest_bits), longest = REAL_OF(p.longest_bits),
                 score = score_of(worst), reach = q.length + q.residual;
    const int metric = p.store.metric;
    const bool is_in_range = reach < EXTREME && fmax(longest, reach * longest) < EXTREME &&
                             (metric != METRIC_L2 || fmax(longest * longest, reach * reach) < EXTREME) &&
                             (metric != METRIC_COSINE || q.length == 0 || q.length * shortest > 1 / EXTREME);
    prospect seen = {-INFINITY, ((p.store.count - 1) >> p.chunk_shift) + 1, false};
    if (!is_in_range || !beats(worst, NO_ENTRY)) return seen;
    seen.keeps_order = (p.vector_error == 0 && q.residual == 0) || q.length == 0;
    if (metric != METRIC_L2) {
        const REAL_T farthest = metric == METRIC_DOT ? longest : 1,
                     product = metric == METRIC_DOT ? score : score * q.length;
        seen.least = product - (2 * p.sum_error + p.vector_error) * reach * farthest;
        if (q.residual > 0) {
            const REAL_T cosine = fmin(seen.least / (q.length * farthest), 1);
            seen.least -= residual_bound(q, farthest, farthest, farthest * sqrt(2 - 2 * cosine));
        }
        return seen;
    }

    const REAL_T distance = sqrt(-score), farthest = fmin(longest, q.length + distance);
    const REAL_T cancelled = (reach + farthest) * (reach + farthest);
    seen.least = (q.length * q.length + score) / 2 - p.sum_error / 2 * cancelled -
                 p.vector_error * reach * farthest -
                 residual_bound(q, farthest, q.length, distance * (1 + p.sum_error));
    seen.keeps_order &= cancelled <= -score * MOST_CANCELLATION;
    /* Only a lower index beats a distance of 0. */
    if (score == 0)
        seen.end = index_of(worst) < p.earlier ? 0 : ((index_of(worst) - p.earlier) >> p.chunk_shift) + 1;
    return seen;
}

/* A little under the score that a maximum stands for. Only speed depends on how close it is. */
INLINE REAL_T bar_for(REAL_T maximum, const query q, const rescore_params p)
{
    /* A residual seldom lines up with a vector: this is four standard deviations of their cosine. */
    const REAL_T longest = REAL_OF(p.longest_bits), likely = 4 * rsqrt((float)p.store.size_k);
    const REAL_T error =
        2 * p.sum_error + likely * (p.vector_error + (q.residual > 0 ? q.residual / q.length : 0));
    if (p.store.metric == METRIC_DOT) return maximum - error * q.length * longest;
    if (p.store.metric == METRIC_COSINE) return maximum / q.length - error;
    return 2 * maximum - q.length * q.length - error * (q.length + longest) * (q.length + longest);
}

/* What a round takes of its chunks. */
typedef struct {
    REAL_T bar;
    bool is_below;                 /* it ranks the scores on that side */
    int shift;                     /* 0 where its list holds single vectors */
    global const uint *runners_up; /* optional: the vectors that they name were scored already */
} selection;

INLINE uint best_vector(global const uint *runners_up, uint chunk, const rescore_params p)
{
    return (chunk << p.chunk_shift) + (runners_up[chunk] & PLACE_MASK);
}

INLINE REAL_T runner_up_bound(uint bits)
{
    return as_float((int)bits < 0 ? bits & ~PLACE_MASK : bits | PLACE_MASK);
}

INLINE void score_chunks(winners *best, local const uint *chunks, uint count, const store *from,
                         const query q, const selection taken, const rescore_params p)
{
    for (uint done = 0; done < count << taken.shift; done += GROUP_SIZE * LANES) {
        NOT_UNROLLED
        for (uint turn = 0; turn < TEAM; turn++) {
            const uint place = done + (turn * GROUP_SIZE + get_local_id(0)) / TEAM * LANES,
                       slot = place >> taken.shift;
            const uint first =
                slot < count ? (chunks[slot] << taken.shift) + place - (slot << taken.shift) : p.store.count;
            if (first >= p.store.count) continue;
            if (HAS_RUNNERS_UP && taken.runners_up && chunks[slot] < p.store.count >> p.chunk_shift &&
                first == best_vector(taken.runners_up, chunks[slot], p))
                continue;
            const real_lanes scores = score_vectors(from, first, q);
            REAL_T each[LANES];
            VSTORE(LANES)(scores, 0, each);
            NOT_UNROLLED
            for (uint i = 0; TEAMMATE == 0 && i < min((uint)LANES, p.store.count - first); i++)
                if ((each[i] < taken.bar) == taken.is_below)
                    offer(best, entry_of(each[i], p.earlier + first + i));
        }
        settle(best, false);
    }
}

KERNEL rescore(RESCORE_ARGUMENTS)
{
    local uint entry_count, chunk_count, chunks[BATCH];
    local REAL_T shares[MEASURES][SHARES];
#if LOCAL_CAPACITY
    local entry entries[LOCAL_CAPACITY];
#else
    global entry *entries = WORKSPACE_ROW(entry, p.entries_at, p.capacity, ROW);
#endif
    const uint item = get_local_id(0);
    const REAL_T sign = p.store.metric == METRIC_L2 ? -1 : 1;
    global REAL_T *values = (global REAL_T *)(values_buffer + p.at[RESCORE_VALUES]) + ROW * p.k;
    global long *indices = (global long *)(indices_buffer + p.at[RESCORE_INDICES]) + ROW * p.k;
    global const REAL_T *maxima = WORKSPACE_ROW(const REAL_T, p.maxima_at, p.maxima_stride, ROW);
    global const uint *runners_up = (global const uint *)(maxima + p.rows * p.maxima_stride);
    global const long *listed = WORKSPACE_ROW(const long, p.listed_at, p.listed, ROW);
    const uint whole = p.store.count >> p.chunk_shift, last_listed = p.listed ? listed[p.listed - 1] : 0;
    const entry cut = p.listed ? entry_of(maxima[last_listed], last_listed) : NO_ENTRY;
    const store from = OPEN_STORE();
    const query q = read_query(queries_buffer, workspace_buffer, ROW,
                               WORKSPACE_ROW(REAL_T, p.elements_at, PADDED_K, ROW), shares, p);
    const bool is_finite = q.length < INFINITY;

    winners best = open_winners(entries, &entry_count, p);
    const index_t known = min(p.k, p.earlier);
    for (index_t first = 0; first < known; first += GROUP_SIZE) {
        if (first + item < known) offer(&best, entry_of(sign * values[first + item], indices[first + item]));
        settle(&best, first + GROUP_SIZE >= known);
    }

#if GROUP_SIZE == 1
    for (int part = 0; part < p.parts; part++)
        for (index_t rank = 0; rank < p.k; rank++) offer(&best, PART_ENTRIES(ROW, part)[rank]);
    settle(&best, true);
#endif

    /* The first two rounds take the leading chunks, and the one that the edge cuts, which has no maximum. */
    enum { LEADING, OTHER_LEADING, SPARES, OTHER_SPARES, SWEEP };
    const bool has_bar = p.listed && !HAS_RUNNERS_UP;
    const REAL_T bar = has_bar ? bar_for(maxima[listed[p.leading - 1]], q, p) : -INFINITY;
    for (int round = LEADING; round <= SWEEP && !p.parts; round++) {
        const bool sweeps = round == SWEEP, takes_spares = round >= SPARES && !sweeps,
                   takes_others = round == OTHER_LEADING || round == OTHER_SPARES,
                   takes_bests = HAS_RUNNERS_UP && !takes_others && !sweeps;
        const selection taken = {round < SPARES ? bar : -INFINITY, has_bar && takes_others,
                                 takes_bests ? 0 : p.chunk_shift, takes_others ? runners_up : 0};
        prospect now = judge(q, best.worst, p);
        const uint start = takes_spares ? p.leading : 0, stop = takes_spares ? p.listed : p.leading;
        uint end = sweeps ? min(whole, now.end) : takes_spares || takes_bests ? stop : stop + 1;
        if (takes_others && !HAS_RUNNERS_UP &&
            (takes_spares || !p.listed || (beats(best.worst, NO_ENTRY) && !(score_of(best.worst) < bar))))
            end = 0;
        if (takes_spares && start < stop && maxima[listed[start]] < now.least) end = 0;
        if (!is_finite || (round >= SPARES && p.listed && now.keeps_order)) end = 0;
        if (sweeps && p.listed && score_of(cut) < now.least) end = 0;
        for (uint first = start; first < end; first += BATCH) {
            const uint place = min(first + item, end - 1);
            const uint chunk = sweeps ? place : place < stop ? listed[place] : whole;
            bool is_wanted = first + item < end && chunk < now.end;
            if (p.listed && chunk < whole) {
                const entry own = entry_of(maxima[chunk], chunk);
                /* Chunks whose maxima are the very same hold copies, and those with the lower indices are
                 * listed. */
                const bool is_unseen = beats(cut, own) && !(now.keeps_order && key_of(own) == key_of(cut));
                is_wanted &= !(score_of(own) < now.least) && (!sweeps || is_unseen);
                if (HAS_RUNNERS_UP && takes_others)
                    is_wanted &= !(runner_up_bound(runners_up[chunk]) < now.least);
            }
#if GROUP_SIZE == 1
            chunks[0] = chunk;
            const uint count = is_wanted;
            if (!sweeps && place + 1 < stop && is_wanted)
                prefetch_vectors(&from, listed[place + 1] << p.chunk_shift, 1 << p.chunk_shift);
#else
            if (item == 0) chunk_count = 0;
            SYNC();
            if (is_wanted)
                chunks[atomic_inc(&chunk_count)] = takes_bests ? best_vector(runners_up, chunk, p) : chunk;
            SYNC();
            const uint count = chunk_count;
            SYNC();
#endif
            score_chunks(&best, chunks, count, &from, q, taken, p);
            if (count) now = judge(q, best.worst, p);
        }
        if (start < end) settle(&best, true);
    }

    rank_winners(&best);
    for (index_t rank = item; rank < min(p.k, p.earlier + p.store.count); rank += GROUP_SIZE) {
        values[rank] = is_finite ? sign * score_of(entries[rank]) + 0 : NAN;
        indices[rank] = is_finite ? index_of(entries[rank]) : rank;
    }
}
