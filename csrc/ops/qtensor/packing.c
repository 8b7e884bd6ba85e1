#include "ops/qtensor/packing.h"

#include <stdlib.h>

#include "base/checked.h"
#include "ops/operators.h"
#include "ops/qtensor/storage.h"
#include "runtime/context.h"
#include "runtime/executor.h"

/* Gives a part with one element for each item. */
static clg_status widen(clg_job *job, const clg_storage *base, int part, clg_span *span)
{
    const clg_part stored = clg_stored_part(base, part);
    const int bits = clg_format_bits(&stored.format), width = 8 * (int)clg_item_bytes(stored.items.dtype);
    const clg_span stream = *span;
    if (!stored.bytes || bits == width) return CLG_OK;
    CLG_TRY(clg_take_scratch(job, stored.count * width / 8, span));
    return clg_repack(job, &stored, stream, bits, *span, width);
}

static clg_status pack(clg_job *job, const clg_qtensor *w, clg_packed_copy *copy)
{
    const clg_storage *base = clg_base_of(w);
    clg_pack_weights_desc desc = {w, copy->packing};
    clg_span parts[CLG_PARTS], floats[CLG_QPARAM_ARRAYS];
    clg_summary summary;
    if (job->ctx->driver->refuse_in_capture)
        CLG_TRY(job->ctx->driver->refuse_in_capture(job->ctx, "packs its weights", job->err));
    CLG_TRY(clg_validate(&clg_pack_weights_planner, job->ctx, &desc, &summary, job->err));
    CLG_TRY(clg_allocate_kept(job, clg_mul(summary.dst.shape[0], clg_experts_of(w)), &copy->span));
    CLG_TRY(clg_open_parts(job, w, 0, CLG_PARTS, parts));
    for (int part = 0; part < CLG_PARTS && !w->info.ctx; part++)
        CLG_TRY(clg_send(job, parts[part], &parts[part]));
    /* W8A8 takes one whole scale for each column. */
    const bool flattens = w->info.format.super_block && copy->packing != CLG_PACKS_PLANES;
    if (flattens) {
        CLG_TRY(clg_load_qparams(job, base, parts, floats));
        parts[CLG_SCALES] = floats[CLG_SCALES];
    }
    for (int part = flattens ? CLG_CODES : 0; part < CLG_PARTS; part++)
        CLG_TRY(widen(job, base, part, &parts[part]));
    const clg_parameters qparams = {parts[CLG_SCALES], parts[CLG_ZERO_POINTS], parts[CLG_OFFSETS]};
    for (; desc.expert < clg_experts_of(w); desc.expert++) {
        const clg_run_args args = {.a = parts[CLG_CODES],
                                   .b = parts[CLG_SUPER_SCALES],
                                   .c = parts[CLG_SUPER_OFFSETS],
                                   .dst = clg_packed_expert(w, copy, desc.expert)};
        CLG_TRY(clg_run_step(job, &clg_pack_weights_planner, &desc, args, qparams));
    }
    return CLG_OK;
}

static clg_status find_copy(clg_job *job, const clg_qtensor *w, clg_packing packing, clg_span *span)
{
    clg_storage *base = clg_base_of(w);
    clg_lock_memory(job, w);
    clg_packed_copy *copy = base->copies;
    while (copy && (copy->ctx != job->ctx || copy->packing != packing ||
                    copy->is_transposed != w->info.is_transposed))
        copy = copy->next;
    if (!copy) {
        clg_packed_copy made = {base->copies, job->ctx, packing, w->info.is_transposed};
        clg_status status = pack(job, w, &made);
        if (status == CLG_OK && !(copy = malloc(sizeof *copy)))
            status = clg_fail(job->err, CLG_NO_MEMORY, "the host has no memory for packed weights");
        if (status != CLG_OK) {
            clg_free_kept(job->ctx, made.span);
            return status;
        }
        *copy = made;
        base->copies = copy;
        clg_give_up_parts(base);
    }
    *span = copy->span;
    return CLG_OK;
}

static void release_weights(void *w) { clg_qtensor_release(w); }

clg_status clg_bind_weights(clg_operator *op, clg_context *ctx, const clg_qtensor *w, clg_packing packing,
                            clg_error *err)
{
    clg_storage *storage = clg_storage_of(w);
    clg_job job = {ctx, err};
    clg_span span;
    CLG_TRY(clg_end_job(&job, find_copy(&job, w, packing, &span), NULL));
    atomic_fetch_add(&storage->references, 1);
    clg_operator_keep_b(op, (clg_kept_span){span, storage, release_weights});
    return CLG_OK;
}
