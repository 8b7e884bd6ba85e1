/* A warp's results leave by way of STAGING_BYTES of local memory. Those of a usual tile go in epilogue
 * subtiles that fill it, which a TMA store takes away in boxes of 16 rows while the warp goes on. Any others
 * go to the sink in coalesced stores.
 *
 * Compile time: STAGING_BYTES; TILE_N; SLABS, of 64 rows, in each of which the warp has 16; BOX_GROUPS, the
 *               width of a box; HOLDS_SUBTILE, where registers can keep a tile's last subtile. */
#pragma once

#include "nvidia/fragments.cl"
#include "nvidia/hopper.cl"
#include "operand/output.cl"

#define ROW_GROUPS (TILE_N / 32)
#define WARP_GROUPS (SLABS * ROW_GROUPS)
#define GROUP_BYTES (16 * 32 * DST_BYTES)
#define SUBTILE_GROUPS (STAGING_BYTES / GROUP_BYTES)
#define LAST_SUBTILE ((WARP_GROUPS - 1) / SUBTILE_GROUPS * SUBTILE_GROUPS) /* its first group */
#define BOX_ROW_BYTES (BOX_GROUPS * 32 * DST_BYTES)
#define VECTOR_WORDS (EPILOGUE_WIDTH * DST_BYTES / 4)
#define CAN_SATURATE (STAGE == STAGE_EVEN && DST_BYTES == 1)

/* A lane's share, and the corner of the warp's results. */
typedef struct {
    uint words[SUBTILE_GROUPS][GROUP_VECTORS][2][VECTOR_WORDS];
    box_corner corner;
    bool is_waiting;
} epilogue_subtile;

typedef struct {
    global char *map;
    local uint *staging;
    epilogue_subtile held;
} tma_store_state;

/* For a box_corner. */
INLINE ulong matrix_of(const epilogue *ep, const epilogue *first)
{
    return ((size_t)ep->dst - (size_t)first->dst) / TMA_CHUNK_BYTES;
}

/* Whether a tile is usual, but for its bias. TMA cuts rows off only at whole chunks, and counts
 * in 32 bits. */
INLINE bool suits_tma_store(const epilogue *ep, const epilogue *first, int first_column)
{
    const int count = min(TILE_N, ep->n - first_column);
    return IS_ALIGNED(first->dst, 16) && matrix_of(ep, first) < INT_MAX && ep->n < INT_MAX / 8 &&
           count % (DST_BYTES == 1 ? 16 : 8) == 0 && is_regular(ep, first_column + count);
}

/* Four values, each saturated to a byte. */
INLINE uint join_bytes(int4 x)
{
    uint word;
#define JOIN_BYTES(type)                                                                                     \
    __asm__("{.reg .b32 high; cvt.pack.sat." type ".s32.b32 high, %4, %3, 0;"                                \
            " cvt.pack.sat." type ".s32.b32 %0, %2, %1, high;}"                                              \
            : "=r"(word)                                                                                     \
            : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w))
    if ((DST_T)-1 < 0)
        JOIN_BYTES("s8");
    else
        JOIN_BYTES("u8");
    return word;
}

INLINE void to_words(uint words[VECTOR_WORDS], result_vec vec)
{
#if STAGE >= STAGE_EVEN && DST_BYTES == 1
    words[0] = join_bytes(vec.lo), words[1] = join_bytes(vec.hi);
#elif STAGE >= STAGE_EVEN && DST_BYTES == 2
    int values[8];
    vstore8(vec, 0, values);
    UNROLLED
    for (int i = 0; i < 4; i++) words[i] = pick_bytes(values[2 * i], values[2 * i + 1], 0x5410);
#elif VECTOR_WORDS == 1
    words[0] = as_uint(vec);
#elif VECTOR_WORDS == 2
    vstore2(as_uint2(vec), 0, words);
#elif VECTOR_WORDS == 4
    vstore4(as_uint4(vec), 0, words);
#else
    vstore8(as_uint8(vec), 0, words);
#endif
}

/* What STAGE_EVEN can leave out for results of a byte. Where the bounds are the type's own, join_bytes()
 * applies them, and together with the rounding that assembles to one instruction for two values. */
typedef enum { NO_SHORTCUT, NO_BOUNDS, NO_BOUNDS_OR_ZERO_POINT } shortcut;

INLINE int8 round_to_ints(float8 x)
{
    float given[8];
    int rounded[8];
    vstore8(x, 0, given);
    UNROLLED
    for (int i = 0; i < 8; i++) __asm__("cvt.rni.s32.f32 %0, %1;" : "=r"(rounded[i]) : "f"(given[i]));
    return vload8(0, rounded);
}

INLINE result_vec finish_vector(const epilogue *ep, const epilogue_row *row, const epilogue_columns *columns,
                                acc_vec acc, shortcut way)
{
#pragma OPENCL FP_CONTRACT OFF
#if CAN_SATURATE
    if (way != NO_SHORTCUT) {
        const float8 y = to_floats(epilogue_total(ep, row, columns, acc)) *
                         as_floats(columns->stage_values[VALUE_MULTIPLIER]);
        /* A zero point is added after rounding, which the addition of ROUNDER does. */
        return round_to_ints(way == NO_BOUNDS ? y + ROUNDER - (ROUNDER - ep->e.zero_point) : y);
    }
#endif
    const bool has_c = C_TERM != TERM_PER_ELEMENT || (row->index < ep->m && columns->first < ep->n);
    return has_c ? epilogue_apply(ep, row, columns, acc) : (result_vec)0;
}

INLINE void finish_group(uint words[GROUP_VECTORS][2][VECTOR_WORDS], const epilogue *ep,
                         const epilogue_row rows[2], int first_column, const ACC_T acc[16], shortcut way)
{
    UNROLLED
    for (int vec = 0; vec < GROUP_VECTORS; vec++) {
        const int column = first_column + vector_column(vec);
        const epilogue_columns columns =
            epilogue_load_columns(ep, ep->is_unguarded ? min(column, ep->n - EPILOGUE_WIDTH) : column);
        UNROLLED
        for (int lower = 0; lower < 2; lower++)
            to_words(words[vec][lower],
                     finish_vector(ep, &rows[lower], &columns, fragment_vector(acc + 4 * vec, lower), way));
    }
}

/* Where a byte of a row lies in the box that starts the staging area, under TMA's swizzle, which XORs its
 * 16-byte chunks:
 *
 *    row % 8             0 1 2 3 4 5 6 7
 *    128-byte rows       0 1 2 3 4 5 6 7
 *     64-byte rows       0 0 1 1 2 2 3 3
 *     32-byte rows       0 0 0 0 1 1 1 1
 */
INLINE uint staged_byte(uint row, uint byte)
{
    return row * BOX_ROW_BYTES + (byte ^ row * BOX_ROW_BYTES / 128 % (BOX_ROW_BYTES / 16) * 16);
}

/* In one instruction, whatever the words were made from. */
INLINE void store_local(uint address, const uint *words)
{
#if VECTOR_WORDS == 1
    __asm__ volatile("st.shared.u32 [%0], %1;" ::"r"(address), "r"(words[0]) : "memory");
#elif VECTOR_WORDS == 2
    __asm__ volatile("st.shared.v2.u32 [%0], {%1,%2};" ::"r"(address), "r"(words[0]), "r"(words[1])
                     : "memory");
#else
    __asm__ volatile("st.shared.v4.u32 [%0], {%1,%2,%3,%4};" ::"r"(address), "r"(words[0]), "r"(words[1]),
                     "r"(words[2]), "r"(words[3])
                     : "memory");
#endif
}

/* `place` counts the groups that are staged already. */
INLINE void stage_group(const tma_store_state *out, const uint words[GROUP_VECTORS][2][VECTOR_WORDS],
                        int place)
{
    const uint box = LOCAL_ADDRESS(out->staging) + place / BOX_GROUPS * 16 * BOX_ROW_BYTES;
    if (place == 0) tma_store_wait(), sync_warp();
    UNROLLED
    for (int i = 0; i < 2 * GROUP_VECTORS; i++) {
        const uint byte = (place % BOX_GROUPS * 32 + vector_column(i / 2)) * DST_BYTES;
        UNROLLED
        for (int word = 0; word < VECTOR_WORDS; word += 4)
            store_local(box + i % 2 * 8 * BOX_ROW_BYTES +
                            staged_byte(get_local_id(0) % 32 / 4, byte + 4 * word),
                        words[i / 2][i % 2] + word);
    }
}

/* Sends the staged subtile, which starts at the warp's group `first`. */
INLINE void tma_store_subtile(const tma_store_state *out, box_corner corner, int first)
{
    publish_local_stores();
    sync_warp();
    if (!is_elected()) return;
    UNROLLED
    for (int group = first; group < first + SUBTILE_GROUPS && group < WARP_GROUPS; group += BOX_GROUPS) {
        const box_corner at = {corner.byte + group % ROW_GROUPS * 32 * DST_BYTES,
                               corner.row + group / ROW_GROUPS * 64, corner.matrix};
        tma_store(out->map, at, LOCAL_ADDRESS(out->staging) + (group - first) * GROUP_BYTES);
    }
    tma_store_commit();
}

/* A tile's last subtile would wait for the one before it to leave, so it waits in registers for this call,
 * which comes while the tensor cores work on the next tile. */
INLINE void tma_store_held_subtile(tma_store_state *out)
{
    if (!HOLDS_SUBTILE || !out->held.is_waiting) return;
    UNROLLED
    for (int place = 0; place < WARP_GROUPS - LAST_SUBTILE; place++)
        stage_group(out, out->held.words[place], place);
    tma_store_subtile(out, out->held.corner, LAST_SUBTILE);
    out->held.is_waiting = false;
}

INLINE void fill_boxes(tma_store_state *out, const epilogue *ep, box_corner corner, const ACC_T *acc,
                       local const uint *row_sums, shortcut way)
{
    const epilogue unguarded = epilogue_without_guards(*ep);
    epilogue_row rows[2];
    UNROLLED
    for (int group = 0; group < WARP_GROUPS; group++) {
        const int down = group / ROW_GROUPS * 64, place = group % SUBTILE_GROUPS;
        if (group % ROW_GROUPS == 0) load_fragment_rows(ep, corner.row + down, row_sums + down, rows);
        finish_group(out->held.words[place], &unguarded, rows,
                     corner.byte / DST_BYTES + group % ROW_GROUPS * 32, acc + 16 * group, way);
        if (HOLDS_SUBTILE && group >= LAST_SUBTILE) continue;
        stage_group(out, out->held.words[place], place);
        if (place + 1 == SUBTILE_GROUPS || group + 1 == WARP_GROUPS)
            tma_store_subtile(out, corner, group - place);
    }
    out->held.corner = corner;
    out->held.is_waiting = true;
}

/* Each way is straight-line code of its own. */
INLINE void tma_store_tile(tma_store_state *out, const epilogue *ep, box_corner corner, const ACC_T *acc,
                           local const uint *row_sums)
{
    if (!CAN_SATURATE || ep->e.max - ep->e.min != UCHAR_MAX)
        fill_boxes(out, ep, corner, acc, row_sums, NO_SHORTCUT);
    else if (ep->e.zero_point)
        fill_boxes(out, ep, corner, acc, row_sums, NO_BOUNDS);
    else
        fill_boxes(out, ep, corner, acc, row_sums, NO_BOUNDS_OR_ZERO_POINT);
}

INLINE void store_with_guards(tma_store_state *out, const epilogue *ep, int first_row, int first_column,
                              const ACC_T *acc, local const uint *row_sums)
{
    const uint lane = get_local_id(0) % 32;
    epilogue_row rows[2];
    NOT_UNROLLED
    for (int group = 0; group < WARP_GROUPS; group++) {
        const int down = group / ROW_GROUPS * 64, column = first_column + group % ROW_GROUPS * 32;
        if (column >= ep->n) continue;
        if (group % ROW_GROUPS == 0) load_fragment_rows(ep, first_row + down, row_sums + down, rows);
        ACC_T chosen[16];
        uint words[GROUP_VECTORS][2][VECTOR_WORDS];
        choose_group(chosen, acc, WARP_GROUPS, group);
        finish_group(words, ep, rows, column, chosen, NO_SHORTCUT);
        stage_group(out, words, 0);
        sync_warp();
        output_cursor at = output_cursor_at(ep, first_row + down, column + lane);
        UNROLLED
        for (int row = 0; row < 16; row++)
            output_item(ep, &at,
                        ((local const DST_T *)out->staging)[staged_byte(row, lane * DST_BYTES) / DST_BYTES]);
    }
    /* Nothing is held, which the compiler must see to free those registers. */
    const epilogue_subtile none = {0};
    out->held = none;
}
