/* Large copies between the host and a card.
 *
 * A card reads pinned memory several times faster than one thread can fill it. So a large copy is shared
 * among threads, each with two pinned chunks: it fills or empties one while the other is on the bus. */
#include <string.h>

#include "base/checked.h"
#include "runtime/context.h"

enum { MAX_THREADS = 8, PAGE_BYTES = 4096 };
#define CHUNK_BYTES ((size_t)2 << 20)
#define STAGING_BYTES (CHUNK_BYTES * 2 * MAX_THREADS)

typedef struct {
    clg_context *ctx;
    clg_span span;
    char *host, *pinned;
    void *pending[2];
    clg_error error;
    clg_status status;
    bool is_upload;
} share;

static size_t chunk_bytes(const share *s, size_t at)
{
    return s->span.size_bytes - at < CHUNK_BYTES ? s->span.size_bytes - at : CHUNK_BYTES;
}
static size_t side_of(size_t at) { return at / CHUNK_BYTES % 2; }
static char *pinned_chunk(const share *s, size_t at) { return s->pinned + side_of(at) * CHUNK_BYTES; }

static clg_status start_chunk(share *s, size_t at)
{
    const clg_span chunk = {s->span.mem, s->span.offset_bytes + at, chunk_bytes(s, at)};
    return s->ctx->driver->stager->start_copy(s->ctx, chunk, pinned_chunk(s, at), s->is_upload,
                                              &s->pending[side_of(at)], &s->error);
}

static clg_status await_side(share *s, size_t side)
{
    void *event = s->pending[side];
    s->pending[side] = NULL;
    return event ? s->ctx->driver->stager->await_copy(s->ctx, event, &s->error) : CLG_OK;
}

static clg_status upload_share(share *s)
{
    for (size_t at = 0; at < s->span.size_bytes; at += CHUNK_BYTES) {
        CLG_TRY(await_side(s, side_of(at)));
        memcpy(pinned_chunk(s, at), s->host + at, chunk_bytes(s, at));
        CLG_TRY(start_chunk(s, at));
    }
    return CLG_OK;
}

static clg_status download_share(share *s)
{
    const size_t size = s->span.size_bytes;
    CLG_TRY(start_chunk(s, 0));
    /* A fresh result has no pages yet. They are faulted in while the device is still computing it. */
    for (size_t at = 0; at < size; at += PAGE_BYTES) s->host[at] = 0;
    for (size_t at = 0; at < size; at += CHUNK_BYTES) {
        if (at + CHUNK_BYTES < size) CLG_TRY(start_chunk(s, at + CHUNK_BYTES));
        CLG_TRY(await_side(s, side_of(at)));
        memcpy(s->host + at, pinned_chunk(s, at), chunk_bytes(s, at));
    }
    return CLG_OK;
}

static void move_share(void *argument)
{
    share *s = argument;
    s->status = s->is_upload ? upload_share(s) : download_share(s);
    for (size_t side = 0; side < 2; side++) {
        const clg_status status = await_side(s, side);
        if (s->status == CLG_OK) s->status = status;
    }
    /* A wait that failed leaves it open whether the chunks are still in use. */
    if (s->status != CLG_OK) clg_context_finish(s->ctx, NULL);
}

void clg_release_staging(clg_context *ctx)
{
    clg_staging *staging = &ctx->staging;
    clg_lock(&staging->lock);
    ctx->driver->stager->unpin(ctx);
    staging->host = NULL;
    staging->mem = NULL;
    clg_unlock(&staging->lock);
}

static clg_status move_in_shares(clg_context *ctx, clg_span span, char *host, bool is_upload, clg_error *err)
{
    CLG_TRY(ctx->driver->stager->pin(ctx, STAGING_BYTES, err));
    const int64_t size = (int64_t)span.size_bytes;
    const int64_t wanted =
        clg_clamp(clg_min(size / (int64_t)CHUNK_BYTES, clg_processor_count()), 1, MAX_THREADS);
    const int64_t share_bytes = clg_round_up(clg_ceil_div(size, wanted), PAGE_BYTES);
    share shares[MAX_THREADS];
    clg_thread threads[MAX_THREADS];
    bool has_thread[MAX_THREADS];
    int count = 0;
    for (int64_t at = 0; at < size; at += share_bytes, count++) {
        shares[count] = (share){
            .ctx = ctx,
            .span = {span.mem, span.offset_bytes + (size_t)at, (size_t)clg_min(share_bytes, size - at)},
            .host = host + at,
            .pinned = ctx->staging.host + CHUNK_BYTES * 2 * (size_t)count,
            .is_upload = is_upload};
        const bool is_last = at + share_bytes >= size;
        threads[count] = (clg_thread){.function = move_share, .argument = &shares[count]};
        has_thread[count] = !is_last && clg_start_thread(&threads[count]);
        if (!has_thread[count]) move_share(&shares[count]);
    }
    clg_status status = CLG_OK;
    for (int i = 0; i < count; i++) {
        if (has_thread[i]) clg_join_thread(&threads[i]);
        if (shares[i].status != CLG_OK)
            status = clg_fail(err, shares[i].status, "%s", shares[i].error.message);
    }
    return status;
}

bool clg_is_worth_staging(clg_span span) { return span.size_bytes >= 2 * CHUNK_BYTES; }

clg_status clg_copy_staged(clg_context *ctx, clg_span span, void *host, bool is_upload, clg_error *err)
{
    clg_lock(&ctx->staging.lock);
    const clg_status status = move_in_shares(ctx, span, host, is_upload, err);
    clg_unlock(&ctx->staging.lock);
    return status;
}
