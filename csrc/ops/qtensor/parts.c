/* Where a quantized tensor's parts are: in their own streams, or only in a packed copy on the same device. */
#include "ops/qtensor/storage.h"
#include "runtime/loader.h"

bool clg_may_give_up_parts(const clg_context *ctx, const clg_tensor_info *values, const clg_format *format)
{
    const bool has_blocks = format->granularity == CLG_PER_BLOCK;
    return ctx && (values->rank == 2 ? has_blocks || clg_is_narrower_than_dtype(format)
                                     : values->rank == 3 && has_blocks);
}

static bool may_give_up_parts(const clg_qtensor *q)
{
    return clg_may_give_up_parts(q->info.ctx, &q->info.values, &q->info.format);
}

void clg_lock_memory(clg_job *job, const clg_qtensor *q)
{
    if (!job->lock) clg_lock(job->lock = &clg_base_of(q)->memory_lock);
}

/* The queue is in order, so the streams outlast the work that earlier readers have enqueued. */
void clg_give_up_parts(clg_storage *base)
{
    if (!may_give_up_parts(&base->described)) return;
    for (const clg_packed_copy *copy = base->copies; copy; copy = copy->next) {
        if (copy->is_transposed && clg_is_stack(&base->described)) continue;
        for (int part = 0; part < CLG_PARTS; part++) {
            /* W8A8 keeps its few scales only as floats. */
            const bool can_go = part == CLG_CODES ? base->views == 0 : copy->packing == CLG_PACKS_PLANES;
            if (!can_go || !base->parts[part].mem) continue;
            clg_free_kept(copy->ctx, base->parts[part]);
            base->parts[part] = (clg_span){0};
            base->holders[part] = copy;
        }
    }
}

static const clg_packed_copy *holder_of(clg_job *job, const clg_qtensor *q, int part)
{
    if (may_give_up_parts(q)) clg_lock_memory(job, q);
    return clg_base_of(q)->holders[part];
}

int clg_packed_axis(clg_job *job, const clg_qtensor *q, int part)
{
    const clg_packed_copy *holder = holder_of(job, q, part);
    if (!holder) return -1;
    return clg_is_stack(q) ? 2 * q->info.is_transposed : holder->is_transposed == q->info.is_transposed;
}

static clg_status unpack(clg_job *job, clg_unpack_weights_desc desc, const clg_packed_copy *holder,
                         const clg_part *part, clg_span stream)
{
    const int bits = clg_format_bits(&part->format), width = 8 * (int)clg_item_bytes(part->items.dtype);
    clg_span elements = stream;
    if (bits < width) CLG_TRY(clg_take_scratch(job, part->count * width / 8, &elements));
    const clg_qtensor *w = desc.packed.w;
    for (int64_t i = 0; i < (clg_is_stack(w) ? part->items.shape[0] : 1); i++) {
        const clg_span packed =
            clg_packed_expert(w, holder, clg_is_stack(w) && desc.indices ? desc.indices[i] : i);
        desc.packed.expert = i;
        CLG_TRY(clg_run_step(job, &clg_unpack_weights_planner, &desc,
                             (clg_run_args){.a = packed, .dst = elements}, (clg_parameters){0}));
    }
    return bits < width ? clg_repack(job, part, elements, width, stream, bits) : CLG_OK;
}

clg_status clg_open_part(clg_job *job, const clg_qtensor *q, int part, const int64_t *indices, int64_t count,
                         clg_span *stream)
{
    const clg_storage *base = clg_base_of(q);
    const clg_packed_copy *holder = holder_of(job, q, part);
    *stream = base->parts[part];
    if (!holder) return CLG_OK;
    const clg_qtensor_info *info = &base->described.info;
    const clg_qtensor w = {holder->is_transposed ? clg_transposed_info(info) : *info};
    const clg_unpack_weights_desc desc = {{&w, holder->packing}, part, indices, count};
    const clg_part unpacked = clg_unpacked_part(&desc);
    CLG_TRY(clg_take_scratch(job, unpacked.bytes, stream));
    clg_job step = {job->ctx, job->err};
    return clg_end_job(&step, unpack(&step, desc, holder, &unpacked, *stream), NULL);
}

clg_status clg_open_parts(clg_job *job, const clg_qtensor *q, int first, int end, clg_span parts[CLG_PARTS])
{
    for (int part = first; part < end; part++) CLG_TRY(clg_open_part(job, q, part, NULL, 0, &parts[part]));
    return CLG_OK;
}

bool clg_qtensor_view_codes(const clg_qtensor *q, clg_array *view)
{
    const clg_qtensor_info *info = &q->info;
    clg_storage *base = clg_base_of(q);
    if (clg_is_narrower_than_dtype(&info->format)) return false;
    clg_job job = {0};
    const bool has_codes = !holder_of(&job, q, CLG_CODES);
    const clg_span codes = base->parts[CLG_CODES];
    if (has_codes && job.lock) base->views++;
    clg_end_job(&job, CLG_OK, NULL);
    if (has_codes)
        *view = info->ctx ? (clg_array){info->values, NULL, info->ctx, codes}
                          : (clg_array){info->values, clg_host_address(codes)};
    return has_codes;
}

void clg_qtensor_end_view(const clg_qtensor *q)
{
    clg_storage *base = clg_base_of(q);
    if (!may_give_up_parts(q) || clg_is_forked()) return;
    clg_lock(&base->memory_lock);
    base->views--;
    clg_give_up_parts(base);
    clg_unlock(&base->memory_lock);
}
