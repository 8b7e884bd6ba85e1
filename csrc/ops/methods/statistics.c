/* The life of clg_statistics. */
#include "ops/methods/statistics.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "plan/operand/matrix.h"

enum { VERSION = 1, MOST_COUPLED_OUTPUTS = 16384, LEAST_EXPONENT = -400 };

static size_t sums_bytes(const clg_totals *totals)
{
    return (size_t)(COLUMN_SUMS * totals->k + totals->n) * sizeof(double);
}

static int64_t hessian_bytes(const clg_totals *totals)
{
    return totals->has_hessian ? clg_mul(totals->k * totals->k, sizeof(float)) : 0;
}

static int64_t gradients_bytes(const clg_totals *totals)
{
    return totals->n <= MOST_COUPLED_OUTPUTS ? totals->n * totals->n * (int64_t)sizeof(float) : 0;
}

static size_t saved_bytes(const clg_totals *totals)
{
    return sizeof *totals +
           (totals->samples ? sums_bytes(totals) + (size_t)(hessian_bytes(totals) + gradients_bytes(totals))
                            : 0);
}

static void free_sums(clg_statistics *self)
{
    free(self->sums);
    clg_free_kept(self->ctx, self->hessian), clg_free_kept(self->ctx, self->gradients);
    self->sums = NULL, self->hessian = self->gradients = (clg_span){0};
}

clg_status clg_allocate_sums(clg_job *job, clg_statistics *statistics, const clg_totals *totals)
{
    free_sums(statistics);
    statistics->sums = calloc(sums_bytes(totals) + 1, 1);
    if (!statistics->sums) return clg_fail(job->err, CLG_NO_MEMORY, "the host has no memory for the sums");
    CLG_TRY(clg_allocate_kept(job, hessian_bytes(totals), &statistics->hessian));
    return clg_allocate_kept(job, gradients_bytes(totals), &statistics->gradients);
}

clg_status clg_statistics_create(clg_context *ctx, int64_t k, bool has_hessian, clg_statistics **out,
                                 clg_error *err)
{
    *out = NULL;
    if (!ctx) return clg_fail(err, CLG_INVALID, "Statistics: they need a context");
    if ((uint64_t)k > CLG_MAX_DIMENSION)
        return clg_fail(err, CLG_INVALID, "Statistics: k is %" PRId64 ", but must be from 0 to %" PRId64, k,
                        (int64_t)CLG_MAX_DIMENSION);
    *out = malloc(sizeof **out);
    if (!*out) return clg_fail(err, CLG_NO_MEMORY, "Statistics: the host has no memory for them");
    **out =
        (clg_statistics){ctx, .totals = {VERSION, k, .has_hessian = has_hessian, .exponent = LEAST_EXPONENT}};
    return CLG_OK;
}

void clg_statistics_destroy(clg_statistics *statistics)
{
    if (statistics) free_sums(statistics);
    free(statistics);
}

clg_statistics_info clg_statistics_describe(const clg_statistics *statistics)
{
    const clg_totals *totals = &statistics->totals;
    return (clg_statistics_info){totals->k, totals->n, totals->samples, saved_bytes(totals)};
}

clg_status clg_check_statistics(const clg_statistics *statistics, const clg_array *array, const char *name,
                                clg_error *err)
{
    if (statistics->is_damaged)
        return clg_fail(err, CLG_INVALID,
                        "the statistics hold part of a batch, since adding it was cut short; make new ones");
    if (!array->ctx || array->ctx == statistics->ctx) return CLG_OK;
    return clg_fail(err, CLG_INVALID,
                    "%s is on another device than the statistics; make them with that device", name);
}

clg_status clg_statistics_save(const clg_statistics *statistics, void *bytes, clg_error *err)
{
    const clg_totals *totals = &statistics->totals;
    CLG_TRY(clg_check_statistics(statistics, &(clg_array){0}, "", err));
    char *next = (char *)memcpy(bytes, totals, sizeof *totals) + sizeof *totals;
    if (!totals->samples) return CLG_OK;
    next = (char *)memcpy(next, statistics->sums, sums_bytes(totals)) + sums_bytes(totals);
    CLG_TRY(clg_buffer_read(statistics->ctx, statistics->hessian, next, err));
    return clg_buffer_read(statistics->ctx, statistics->gradients, next + hessian_bytes(totals), err);
}

static clg_status load_sums(clg_statistics *self, const char *next, clg_error *err)
{
    CLG_TRY(clg_allocate_sums(&(clg_job){self->ctx, err}, self, &self->totals));
    memcpy(self->sums, next, sums_bytes(&self->totals));
    next += sums_bytes(&self->totals);
    CLG_TRY(clg_buffer_write(self->ctx, self->hessian, next, err));
    return clg_buffer_write(self->ctx, self->gradients, next + hessian_bytes(&self->totals), err);
}

clg_status clg_statistics_load(clg_context *ctx, const void *bytes, size_t size_bytes, clg_statistics **out,
                               clg_error *err)
{
    clg_totals totals = {0};
    *out = NULL;
    if (size_bytes >= sizeof totals) memcpy(&totals, bytes, sizeof totals);
    if (totals.version != VERSION || (uint64_t)totals.k > CLG_MAX_DIMENSION ||
        (uint64_t)totals.n > CLG_MAX_DIMENSION || totals.samples < 0 || totals.exponent < LEAST_EXPONENT ||
        totals.exponent > -LEAST_EXPONENT || size_bytes != saved_bytes(&totals))
        return clg_fail(err, CLG_INVALID, "Statistics: the saved bytes are damaged, or of a later version");
    CLG_TRY(clg_statistics_create(ctx, totals.k, totals.has_hessian, out, err));
    (*out)->totals = totals;
    const clg_status status =
        totals.samples ? load_sums(*out, (const char *)bytes + sizeof totals, err) : CLG_OK;
    if (status != CLG_OK) clg_statistics_destroy(*out), *out = NULL;
    return status;
}
