/* What only a C caller can get wrong: spans and descriptions. Prints each failure, and exits with their
 * count. */
#include <stdio.h>
#include <string.h>

#include "clgemm/clgemm.h"

static clg_error err;
static int failures;

static void expect(clg_status status, clg_status wanted, const char *message)
{
    if (status == wanted && (wanted == CLG_OK || strstr(err.message, message))) return;
    printf("wanted %d '%s', got %d '%s'\n", wanted, message, status, status ? err.message : "");
    failures++;
}

static void test_spans(clg_context *ctx, const clg_gemm_desc *desc)
{
    float data[3][32] = {{1, 2, 3, 4}, {5, 6, 7, 8}};
    clg_span all;
    clg_operator *op;
    expect(clg_buffer_alloc(ctx, sizeof data, &all, &err), CLG_OK, "");
    expect(clg_buffer_write(ctx, all, data, &err), CLG_OK, "");
    expect(clg_gemm_configure(ctx, desc, &op, &err), CLG_OK, "");
    if (failures) return;
    const clg_run_args good = {.a = {all.mem, 0, 16}, .b = {all.mem, 128, 16}, .dst = {all.mem, 256, 16}};
    const struct {
        clg_span dst;
        const char *message;
    } bad[] = {{{0}, "has 0 bytes, but needs 16"},
               {{all.mem, 256, 15}, "has 15 bytes"},
               {{all.mem, 257, 16}, "needs a multiple of 4"},
               {{all.mem, 1 << 20, 16}, "its buffer has only"},
               {{all.mem, 140, 16}, "overlaps b"}};
    for (size_t i = 0; i < sizeof bad / sizeof bad[0]; i++)
        expect(clg_operator_run(op, &(clg_run_args){.a = good.a, .b = good.b, .dst = bad[i].dst}, &err),
               CLG_INVALID, bad[i].message);
    expect(clg_operator_run(op, &good, NULL), CLG_OK, "");
    expect(clg_buffer_read(ctx, all, data, &err), CLG_OK, "");
    expect(data[2][0] == 19 && data[2][3] == 50 && data[2][4] == 0 ? CLG_OK : CLG_INVALID, CLG_OK,
           "the product");
    clg_operator_destroy(op);
    clg_buffer_free(ctx, all);
}

#define EXPECT_REFUSAL(change, status, message)                                                              \
    do {                                                                                                     \
        clg_gemm_desc desc = *good;                                                                          \
        change;                                                                                              \
        expect(clg_gemm_validate(ctx, &desc, NULL, &err), status, message);                                  \
    } while (0)

static void test_descriptions(clg_context *ctx, const clg_gemm_desc *good)
{
    EXPECT_REFUSAL(desc.a.dtype = (clg_dtype)99, CLG_INVALID_TYPE, "a has no valid dtype");
    EXPECT_REFUSAL(desc.a.rank = 33, CLG_INVALID, "33 dimensions");
    EXPECT_REFUSAL(desc.b.strides_bytes[0] = -8, CLG_INVALID, "stride of -8");
    EXPECT_REFUSAL(desc.a.shape[0] = INT64_MAX, CLG_NO_MEMORY, "too large");
    EXPECT_REFUSAL(desc.b.layout.kind = CLG_PREPARED, CLG_INVALID, "not prepared");
    EXPECT_REFUSAL((desc.dst = desc.a, desc.dst.strides_bytes[0] = 4), CLG_INVALID, "elements overlap");
    EXPECT_REFUSAL(desc.activation.kind = (clg_activation_kind)-1, CLG_INVALID, "unknown");
    EXPECT_REFUSAL(desc.precision = (clg_precision)7, CLG_INVALID, "unknown");
    EXPECT_REFUSAL(memset(desc.kernel.name, 'x', sizeof desc.kernel.name), CLG_INVALID, "unknown");
}

int main(void)
{
    int device;
    clg_context *ctx = NULL;
    expect(clg_device_find(NULL, &device, &err), CLG_OK, "");
    if (!failures) expect(clg_context_create(device, &ctx, &err), CLG_OK, "");
    if (failures) return failures;
    const clg_tensor_info square = clg_tensor_dense(CLG_FLOAT32, 2, (int64_t[]){2, 2});
    const clg_gemm_desc desc = {.a = square, .b = square, .alpha = 1};
    test_spans(ctx, &desc);
    test_descriptions(ctx, &desc);
    clg_context_destroy(ctx);
    return failures;
}
