/* The tensor maps that describe a launch's boxed matrices to TMA. CUDA's driver encodes them into the
 * kernel's arguments. OpenCL has no call for that, so there each work-group writes its own, which takes a
 * microsecond or two.
 *
 * Run time: the scratch buffer starts with room for each work-group's maps. */
#pragma once

#include "common/matmul.cl"
#include "nvidia/hopper.cl"

/* In place of MATMUL_ARGUMENTS. */
#define TMA_ARGUMENTS MATMUL_BUFFER_ARGUMENTS const tma_params tma

#if READS_BROADCASTS
#define LAST_ARGUMENT(entry) #entry "_param_11"
#else
#define LAST_ARGUMENT(entry) #entry "_param_8"
#endif

/* Sets `first` to the first map of the kernel `entry`, which has `count`. Taking an argument's address in
 * OpenCL C would copy it. */
#define FIND_TENSOR_MAPS(first, entry, count)                                                                \
    do {                                                                                                     \
        __asm__("cvta.param.u64 %0, " LAST_ARGUMENT(entry) ";" : "=l"(first));                               \
        first = tma.has_maps ? first + (sizeof tma - sizeof tma.maps)                                        \
                             : scratch_buffer + tma.matmul.at[MATMUL_SCRATCH] +                              \
                                   get_group_id(0) * (count)*TENSOR_MAP_BYTES;                               \
    } while (0)

#define TENSOR_MAP(maps, which) ((maps) + (which)*TENSOR_MAP_BYTES)

#define SET_MAP_FIELD(draft, field, size, operands, constraint, value)                                       \
    __asm__ volatile(SM90A("tensormap.replace.tile." field ".shared::cta.b1024." size " [%0], " operands     \
                           ";")::"r"(draft),                                                                 \
                     constraint(value)                                                                       \
                     : "memory")

INLINE void write_tensor_map(global char *map, local uint *draft_words, global const char *start,
                             const boxed_matrix matrix)
{
    const uint lane = get_local_id(0) % 32, draft = LOCAL_ADDRESS(draft_words);
    draft_words[lane] = 0;
    sync_warp();
    if (lane == 0) {
        SET_MAP_FIELD(draft, "global_address", "b64", "%1", "l", (size_t)start & -TMA_CHUNK_BYTES);
        SET_MAP_FIELD(draft, "rank", "b32", "%1", "r", matrix.is_batch ? 2 : 1); /* the rank less one */
        SET_MAP_FIELD(draft, "box_dim", "b32", "0, %1", "r", matrix.box_bytes);
        SET_MAP_FIELD(draft, "box_dim", "b32", "1, %1", "r", matrix.box_rows);
        SET_MAP_FIELD(draft, "global_dim", "b32", "0, %1", "r", matrix.row_bytes);
        SET_MAP_FIELD(draft, "global_dim", "b32", "1, %1", "r", matrix.rows);
        SET_MAP_FIELD(draft, "global_stride", "b64", "0, %1", "l", matrix.pitch_bytes);
        SET_MAP_FIELD(draft, "element_stride", "b32", "0, %1", "r", 1);
        SET_MAP_FIELD(draft, "element_stride", "b32", "1, %1", "r", 1);
        if (matrix.is_batch) {
            SET_MAP_FIELD(draft, "box_dim", "b32", "2, %1", "r", 1);
            SET_MAP_FIELD(draft, "global_dim", "b32", "2, %1", "r", INT_MAX);
            SET_MAP_FIELD(draft, "global_stride", "b64", "1, %1", "l", (ulong)TMA_CHUNK_BYTES);
            SET_MAP_FIELD(draft, "element_stride", "b32", "2, %1", "r", 1);
        }
        SET_MAP_FIELD(draft, "elemtype", "b32", "%1", "n", 0);          /* bytes */
        SET_MAP_FIELD(draft, "interleave_layout", "b32", "%1", "n", 0); /* none */
        SET_MAP_FIELD(draft, "fill_mode", "b32", "%1", "n", 0);         /* zeros */
        if (matrix.box_bytes == 32) SET_MAP_FIELD(draft, "swizzle_mode", "b32", "%1", "n", 1);
        if (matrix.box_bytes == 64) SET_MAP_FIELD(draft, "swizzle_mode", "b32", "%1", "n", 2);
        if (matrix.box_bytes == 128) SET_MAP_FIELD(draft, "swizzle_mode", "b32", "%1", "n", 3);
    }
    sync_warp();
    __asm__ volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
                     " [%0], [%1], 128;" ::"l"(map),
                     "r"(draft)
                     : "memory");
    __asm__ volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map) : "memory");
    /* Some assemblers let the first copy overtake the publication without this. */
    tma_store_commit();
    tma_store_wait();
    sync_warp();
}

/* For a whole warp, before the map is used. `draft` is local memory of the warp's own. */
#define OPEN_TENSOR_MAP(maps, which, start, draft)                                                           \
    open_tensor_map(TENSOR_MAP(maps, which), draft, start, tma.matrices[which], tma.has_maps)

INLINE void open_tensor_map(global char *map, local uint *draft, global const char *start,
                            const boxed_matrix matrix, bool is_encoded)
{
    if (!matrix.rows) return;
    if (!is_encoded) await_previous_grid(), write_tensor_map(map, draft, start, matrix);
    __asm__ volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}
