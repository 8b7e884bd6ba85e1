/* The one order that every top-k kernel uses, and the rows they work on.
 *
 * A value becomes an unsigned *key* of its own width, greater for a better value: NaN above infinity, both
 * zeros alike, and every bit flipped when the smallest are wanted. An *entry* adds the index, lower being
 * better, so no two entries of a row are equal and every algorithm must give the same answer.
 *
 * Compile time: KEY_T and VALUE_BITS; IS_SIGNED or, for floats, LAST_CODE, above which magnitudes are NaN;
 *               WIDE_ENTRIES, where key or index needs 64 bits; VECTOR_WIDTH, the keys that are loaded
 *               together. */
#pragma once

#define TOPK_ARGUMENTS                                                                                       \
    global const char *restrict x_buffer, global char *values_buffer, global char *indices_buffer,           \
        global char *workspace_buffer, global const char *constants_buffer, const topk_params p
#define WORKSPACE(type, offset) ((global type *)(workspace_buffer + p.at[TOPK_WORKSPACE] + (offset)))

typedef VECTOR(KEY_T, VECTOR_WIDTH) key_vec;

#define SIGN_BIT ((KEY_T)((KEY_T)1 << (VALUE_BITS - 1)))
#if defined(LAST_CODE)
#define DEFINE_ORDER(name, type)                                                                             \
    INLINE type name(type bits)                                                                              \
    {                                                                                                        \
        const type magnitude = bits & (KEY_T)~SIGN_BIT;                                                      \
        const type key = bits == magnitude ? (type)(SIGN_BIT + magnitude) : (type)(SIGN_BIT - magnitude);    \
        return magnitude > (KEY_T)LAST_CODE ? (type)(KEY_T)-1 : key;                                         \
    }
#else
#define DEFINE_ORDER(name, type)                                                                             \
    INLINE type name(type bits) { return IS_SIGNED ? (type)(bits ^ SIGN_BIT) : bits; }
#endif
DEFINE_ORDER(order_of, KEY_T)
DEFINE_ORDER(orders_of, key_vec)

#if WIDE_ENTRIES
typedef ulong index_t;
typedef ulong2 entry;
INLINE entry make_entry(KEY_T key, index_t index) { return (entry)(key, ~index); }
INLINE KEY_T key_of(entry e) { return e.x; }
INLINE index_t index_of(entry e) { return ~e.y; }
INLINE bool beats(entry a, entry b) { return a.x > b.x || (a.x == b.x && a.y > b.y); }
#else
typedef uint index_t;
typedef ulong entry;
INLINE entry make_entry(KEY_T key, index_t index) { return (ulong)key << 32 | ~index; }
INLINE KEY_T key_of(entry e) { return e >> 32; }
INLINE index_t index_of(entry e) { return ~(uint)e; }
INLINE bool beats(entry a, entry b) { return a > b; }
#endif
/* Beaten by every real entry. */
#define NO_ENTRY ((entry)0)

INLINE KEY_T best_in_vector(key_vec keys)
{
#if VECTOR_WIDTH == 16
    const VECTOR(KEY_T, 8) eight = max(keys.lo, keys.hi);
#elif VECTOR_WIDTH == 8
    const VECTOR(KEY_T, 8) eight = keys;
#endif
#if VECTOR_WIDTH >= 8
    const VECTOR(KEY_T, 4) four = max(eight.lo, eight.hi);
#else
    const VECTOR(KEY_T, 4) four = keys;
#endif
    const VECTOR(KEY_T, 2) two = max(four.lo, four.hi);
    return max(two.x, two.y);
}

/* A row of x, or of the maxima above it, which are keys already. */
typedef struct {
    global const KEY_T *first;
    long stride;
    index_t length;
    bool holds_keys;
    KEY_T flip;
} key_row;

typedef struct {
    key_row x;
    long index;
    global KEY_T *values;
    global long *indices;
} topk_row;

#define OPEN_ROW(row) open_row(p, row, x_buffer, values_buffer, indices_buffer, constants_buffer)
INLINE topk_row open_row(const topk_params p, long index, global const char *x, global char *values,
                         global char *indices, global const char *constants)
{
    const batch_offsets offsets = locate_batch(p.batch, constants + p.at[TOPK_CONSTANTS], index);
    const topk_row row = {
        {(global const KEY_T *)(x + p.at[TOPK_X]) + offsets.of[TOPK_X], p.x_stride, p.n, false, p.key_flip},
        index,
        (global KEY_T *)(values + p.at[TOPK_VALUES]) + offsets.of[TOPK_VALUES],
        (global long *)(indices + p.at[TOPK_INDICES]) + offsets.of[TOPK_VALUES]};
    return row;
}

/* Spelled out, because indexing the parameters at run time would copy them to private memory. */
#define OF_LEVEL(field, level)                                                                               \
    ((level) == 0 ? p.field[0] : (level) == 1 ? p.field[1] : (level) == 2 ? p.field[2] : p.field[3])
#define MAXIMA(row, level)                                                                                   \
    (WORKSPACE(KEY_T, OF_LEVEL(level_at, level)) + (row).index * OF_LEVEL(level_length, level))
#define OPEN_LEVEL(row, level) open_level(row, level, MAXIMA(row, level), OF_LEVEL(level_length, level))
INLINE key_row open_level(const topk_row row, int level, global const KEY_T *maxima, long length)
{
    const key_row above = {maxima, 1, length, true, 0};
    return level == 0 ? row.x : above;
}

INLINE KEY_T read_key(const key_row row, index_t index)
{
    const KEY_T bits = row.first[index * row.stride];
    return row.holds_keys ? bits : (KEY_T)(order_of(bits) ^ row.flip);
}

/* The stored values from `first` on. Past the end of the row its last value repeats. */
INLINE key_vec read_vector(const key_row row, index_t first)
{
    if (row.stride == 1 && first + VECTOR_WIDTH <= row.length)
        return READ(KEY_T, VECTOR_WIDTH, row.first + first);
    KEY_T items[VECTOR_WIDTH];
    UNROLLED
    for (int i = 0; i < VECTOR_WIDTH; i++) items[i] = row.first[min(first + i, row.length - 1) * row.stride];
    return VLOAD(VECTOR_WIDTH)(0, items);
}

INLINE key_vec keys_of_vector(const key_row row, key_vec stored)
{
    return row.holds_keys ? stored : orders_of(stored) ^ row.flip;
}

/* The best key among every `spacing`-th vector of [first, end). */
INLINE KEY_T best_in_range(const key_row row, index_t first, index_t end, int spacing)
{
    const index_t hop = spacing * VECTOR_WIDTH;
    key_vec best = 0;
    end = min(end, row.length);
    /* Four loads at once hide the latency of memory. */
    for (; first + 3 * hop < end; first += 4 * hop) {
        key_vec stored[4];
        UNROLLED
        for (int i = 0; i < 4; i++) stored[i] = read_vector(row, first + i * hop);
        UNROLLED
        for (int i = 0; i < 4; i++) best = max(best, keys_of_vector(row, stored[i]));
    }
    for (; first < end; first += hop) best = max(best, keys_of_vector(row, read_vector(row, first)));
    return best_in_vector(best);
}

/* Values are copied from x, so they keep their own bits. */
INLINE void write_result(const topk_row row, const topk_params p, index_t rank, entry winner)
{
    row.values[rank * p.result_stride] = row.x.first[index_of(winner) * p.x_stride];
    row.indices[rank * p.result_stride] = index_of(winner);
}
