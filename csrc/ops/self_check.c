#include "ops/self_check.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "plan/planners.h"
#include "runtime/context.h"
#include "runtime/executor.h"

/* Past one tile in M and N, and enough steps of K to go round any pipeline. */
enum { M = 136, N = 264, K = 656 };

typedef struct {
    uint8_t a[M * K], b[K * N];
    union {
        int32_t integer;
        float real;
    } sums[M][N];
} trial;

/* Wider elements fill the same bytes. */
static int depth_of(clg_dtype dtype) { return K / (int)clg_item_bytes(dtype); }

/* A bfloat16 is a whole number from 8 to 15, with either sign, so that its sums are exact. */
static uint8_t random_byte(uint32_t *state, size_t index, clg_dtype dtype)
{
    const uint8_t byte = (uint8_t)((*state = *state * 1664525 + 1013904223) >> 24);
    return dtype != CLG_BFLOAT16 ? byte : index % 2 ? (byte & 0x80) | 0x41 : byte & 0x70;
}

static int value_of(const uint8_t *bytes, ptrdiff_t index, clg_dtype dtype)
{
    if (dtype == CLG_BFLOAT16) return (8 + (bytes[2 * index] >> 4)) * (bytes[2 * index + 1] & 0x80 ? -1 : 1);
    return dtype == CLG_INT8 ? (int8_t)bytes[index] : bytes[index];
}

static bool sums_are_right(const trial *t, const clg_dtype dtypes[2])
{
    const int depth = depth_of(dtypes[0]);
    for (int row = 0; row < M; row += 3)
        for (int column = 0; column < N; column++) {
            int32_t sum = 0;
            for (int k = 0; k < depth; k++)
                sum += value_of(t->a, row * depth + k, dtypes[0]) * value_of(t->b, k * N + column, dtypes[1]);
            if (clg_is_float(dtypes[0]) ? (float)sum != t->sums[row][column].real
                                        : sum != t->sums[row][column].integer)
                return false;
        }
    return true;
}

static clg_status multiply(clg_context *ctx, const char *variant, const clg_dtype dtypes[2], trial *t,
                           clg_span memory, clg_error *err)
{
    clg_gemmlowp_desc desc = {.a = clg_tensor_dense(dtypes[0], 2, (int64_t[]){M, depth_of(dtypes[0])}),
                              .b = clg_tensor_dense(dtypes[1], 2, (int64_t[]){depth_of(dtypes[0]), N})};
    snprintf(desc.kernel.name, sizeof desc.kernel.name, "%s/1", variant);
    const clg_gemm_desc of_floats = {
        .a = desc.a, .b = desc.b, .dst_dtype = CLG_FLOAT32, .alpha = 1, .kernel = desc.kernel};
    const clg_run_args args = {.a = {memory.mem, offsetof(trial, a), sizeof t->a},
                               .b = {memory.mem, offsetof(trial, b), sizeof t->b},
                               .dst = {memory.mem, offsetof(trial, sums), sizeof t->sums}};
    const clg_device_facts facts = clg_context_facts(ctx);
    clg_plan *plan = NULL;
    clg_operator *op = NULL;
    int group_limit;
    clg_status status = clg_is_float(dtypes[0])
                            ? clg_plan_create(&clg_gemm_planner, &facts, &of_floats, &plan, err)
                            : clg_plan_create(&clg_gemmlowp_planner, &facts, &desc, &plan, err);
    if (status == CLG_OK) status = clg_operator_from_plan(ctx, plan, "self-check", &op, &group_limit, err);
    if (status == CLG_OK) status = clg_buffer_write(ctx, memory, t, err);
    if (status == CLG_OK) status = clg_operator_run(op, &args, err);
    if (status == CLG_OK) status = clg_buffer_read(ctx, args.dst, t->sums, err);
    clg_operator_destroy(op);
    clg_plan_destroy(plan);
    return status;
}

/* Any status but CLG_NO_MEMORY is a verdict. */
static clg_status prove(clg_context *ctx, const clg_proof *proof, trial *t, clg_span memory, clg_error *err)
{
    static const clg_dtype pairs[][2] = {
        {CLG_INT8, CLG_INT8}, {CLG_UINT8, CLG_INT8}, {CLG_INT8, CLG_UINT8}, {CLG_UINT8, CLG_UINT8}};
    static const clg_dtype bfloats[2] = {CLG_BFLOAT16, CLG_BFLOAT16};
    /* These forms have a function for each pair of signs, and many compilers behind them. */
    const bool takes_every_sign = proof->capability & CLG_CAPS_OF_DOT4 & ~CLG_CAP_DP4A;
    uint32_t state = 1;
    for (int pair = 0; pair < (takes_every_sign ? CLG_COUNT(pairs) : 1); pair++) {
        const clg_dtype *dtypes = proof->capability == CLG_CAP_BF16_DOT ? bfloats : pairs[pair];
        for (size_t i = 0; i < sizeof *t; i++) ((uint8_t *)t)[i] = random_byte(&state, i, dtypes[0]);
        CLG_TRY(multiply(ctx, proof->variant, dtypes, t, memory, err));
        if (!sums_are_right(t, dtypes)) return CLG_DEVICE_ERROR;
    }
    return CLG_OK;
}

static clg_status try_capability(clg_context *ctx, const clg_proof *proof, clg_error *err)
{
    clg_span memory;
    /* A check that cannot run now, as during a capture, is no verdict. */
    CLG_TRY(clg_context_finish(ctx, err));
    CLG_TRY(clg_buffer_alloc(ctx, sizeof(trial), &memory, err));
    trial *t = malloc(sizeof *t);
    clg_error failure;
    const clg_status status =
        t ? prove(ctx, proof, t, memory, &failure)
          : clg_fail(&failure, CLG_NO_MEMORY, "the host has no memory for the self-check");
    if (status != CLG_NO_MEMORY)
        atomic_fetch_or(status == CLG_OK ? &ctx->proven_capabilities : &ctx->failed_capabilities,
                        proof->capability);
    free(t);
    clg_buffer_free(ctx, memory);
    return status == CLG_NO_MEMORY ? clg_fail(err, status, "%s", failure.message) : CLG_OK;
}

static clg_status try_proofs(clg_context *ctx, const clg_target *target, unsigned capabilities,
                             clg_error *err)
{
    capabilities &= ~(atomic_load(&ctx->proven_capabilities) | atomic_load(&ctx->failed_capabilities));
    for (const clg_proof *proof = target->proofs; proof->capability; proof++)
        if (capabilities & proof->capability) CLG_TRY(try_capability(ctx, proof, err));
    return CLG_OK;
}

clg_status clg_try_capabilities(clg_context *ctx, unsigned capabilities, clg_error *err)
{
    CLG_TRY(try_proofs(ctx, ctx->device.facts.target, capabilities, err));
    return try_proofs(ctx, &clg_generic_target, capabilities, err);
}
