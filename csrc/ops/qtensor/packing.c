#include "ops/qtensor/packing.h"

#include <stdlib.h>

#include "ops/operators.h"
#include "ops/qtensor/storage.h"
#include "runtime/executor.h"

/* Gives a part with one element for each item. */
static clg_status unpack(clg_job *job, const clg_storage *base, int part, clg_span *span)
{
    const clg_part stored = clg_stored_part(base, part);
    const int bits = clg_format_bits(&stored.format), width = 8 * (int)clg_item_bytes(stored.items.dtype);
    const clg_span packed = *span;
    if (!stored.bytes || bits == width) return CLG_OK;
    CLG_TRY(clg_take_scratch(job, stored.count * width / 8, span));
    return clg_repack(job, &stored, packed, bits, *span, width);
}

static clg_status pack(clg_job *job, const clg_qtensor *w, clg_packed_copy *copy)
{
    const clg_storage *base = clg_base_of(w);
    const clg_pack_weights_desc desc = {w, copy->packing};
    clg_span parts[CLG_PARTS], floats[CLG_QPARAM_ARRAYS];
    clg_summary summary;
    CLG_TRY(clg_validate(&clg_pack_weights_planner, job->ctx, &desc, &summary, job->err));
    CLG_TRY(clg_allocate_kept(job, summary.dst.shape[0], &copy->span));
    for (int part = 0; part < CLG_PARTS; part++) {
        parts[part] = base->parts[part];
        if (!w->info.ctx) CLG_TRY(clg_send(job, base->parts[part], &parts[part]));
    }
    if (w->info.format.super_block) {
        CLG_TRY(clg_load_qparams(job, base, parts, floats));
        parts[CLG_SCALES] = floats[CLG_SCALES], parts[CLG_OFFSETS] = floats[CLG_OFFSETS];
    } else {
        CLG_TRY(unpack(job, base, CLG_SCALES, &parts[CLG_SCALES]));
    }
    CLG_TRY(unpack(job, base, CLG_ZERO_POINTS, &parts[CLG_ZERO_POINTS]));
    CLG_TRY(unpack(job, base, CLG_CODES, &parts[CLG_CODES]));
    return clg_run_step(job, &clg_pack_weights_planner, &desc,
                        (clg_run_args){.a = parts[CLG_CODES], .dst = copy->span},
                        (clg_parameters){parts[CLG_SCALES], parts[CLG_ZERO_POINTS], parts[CLG_OFFSETS]});
}

/* Needs the tensor's lock. */
static clg_status find_copy(clg_storage *storage, clg_context *ctx, clg_packing packing, clg_span *span,
                            clg_error *err)
{
    clg_packed_copy *copy = storage->copies;
    while (copy && (copy->ctx != ctx || copy->packing != packing)) copy = copy->next;
    if (!copy) {
        clg_packed_copy made = {storage->copies, ctx, packing};
        clg_job job = {ctx, err};
        clg_status status = clg_end_job(&job, pack(&job, &storage->described, &made), NULL);
        if (status == CLG_OK && !(copy = malloc(sizeof *copy)))
            status = clg_fail(err, CLG_NO_MEMORY, "the host has no memory for packed weights");
        if (status != CLG_OK) {
            clg_free_kept(ctx, made.span);
            return status;
        }
        *copy = made;
        storage->copies = copy;
    }
    *span = copy->span;
    return CLG_OK;
}

static void release_weights(void *w) { clg_qtensor_release(w); }

clg_status clg_bind_weights(clg_operator *op, clg_context *ctx, const clg_qtensor *w, clg_packing packing,
                            clg_error *err)
{
    clg_storage *storage = clg_storage_of(w);
    clg_span span;
    clg_lock(&storage->lock);
    const clg_status status = find_copy(storage, ctx, packing, &span, err);
    clg_unlock(&storage->lock);
    CLG_TRY(status);
    atomic_fetch_add(&storage->references, 1);
    clg_operator_keep_b(op, (clg_kept_span){span, storage, release_weights});
    return CLG_OK;
}
