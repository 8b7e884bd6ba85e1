/* What only a C caller can get wrong: spans, descriptions and interrupts. Prints each failure, and exits with
 * their count. */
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

static void check(bool holds, const char *claim)
{
    if (holds) return;
    printf("it is not true that %s\n", claim);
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
    check(data[2][0] == 19 && data[2][3] == 50 && data[2][4] == 0, "the product is right");
    clg_operator_destroy(op);
    clg_buffer_free(ctx, all);
}

static clg_span upload(clg_context *ctx, const void *data, size_t bytes)
{
    clg_span span;
    expect(clg_buffer_alloc(ctx, bytes, &span, &err), CLG_OK, "");
    expect(clg_buffer_write(ctx, span, data, &err), CLG_OK, "");
    return span;
}

/* Runs and destroys an operator, and returns its result in a new buffer. */
static clg_span run_with(clg_context *ctx, clg_operator *op, clg_run_args args, clg_parameters parameters)
{
    if (!op) return (clg_span){0};
    const size_t bytes = clg_tensor_extent_bytes(&clg_operator_summary(op)->dst);
    expect(clg_buffer_alloc(ctx, bytes, &args.dst, &err), CLG_OK, "");
    expect(clg_operator_run_with(op, &args, &parameters, &err), CLG_OK, "");
    clg_operator_destroy(op);
    return args.dst;
}

static clg_span run_once(clg_context *ctx, clg_operator *op, clg_run_args args)
{
    return run_with(ctx, op, args, (clg_parameters){0});
}

static void test_quantized_weights(clg_context *ctx)
{
    const clg_tensor_info square = clg_tensor_dense(CLG_FLOAT32, 2, (int64_t[]){2, 2});
    const clg_span x = upload(ctx, (float[]){1, 2, -3, 100}, 16);
    const clg_parameters given = {upload(ctx, &(float){0.5f}, 4), upload(ctx, &(int8_t){1}, 1)};
    const clg_format format = {
        .dtype = CLG_INT8, .bits = 4, .scale_dtype = CLG_FLOAT32, .has_zero_points = true, .scale = 1};
    const clg_convert_desc encode = {.src = square, .format = format, .conversion = CLG_ENCODE};
    clg_operator *op;
    expect(clg_convert_configure(ctx, &encode, &op, &err), CLG_OK, "");
    const clg_span values = run_with(ctx, op, (clg_run_args){.a = x}, given);

    const clg_prepare_weights_desc pack = {.values = clg_tensor_dense(CLG_INT8, 2, square.shape),
                                           .format = format};
    expect(clg_prepare_weights_configure(ctx, &pack, &op, &err), CLG_OK, "");
    const clg_span weights = run_with(ctx, op, (clg_run_args){.a = values}, given);

    clg_linear_desc layer = {.x = square, .k = 2, .n = 2, .w_format = format};
    expect(clg_linear_configure(ctx, &layer, &op, &err), CLG_OK, "");
    const clg_run_args cut_short = {.a = x, .b = {weights.mem, 0, weights.size_bytes - 1}, .dst = values};
    if (op) expect(clg_operator_run(op, &cut_short, &err), CLG_INVALID, "w has");
    const clg_span result = run_once(ctx, op, (clg_run_args){.a = x, .b = weights});
    float sums[4] = {0};
    expect(clg_buffer_read(ctx, result, sums, &err), CLG_OK, "");
    check(sums[0] == -5 && sums[1] == 8 && sums[2] == -303 && sums[3] == 294, "100 saturates to 3");

    layer.w_format.granularity = CLG_PER_BLOCK;
    expect(clg_linear_validate(ctx, &layer, NULL, &err), CLG_INVALID, "block");
    const clg_span spans[] = {x, given.scales, given.zero_points, values, weights, result};
    for (size_t i = 0; i < sizeof spans / sizeof spans[0]; i++) clg_buffer_free(ctx, spans[i]);
}

/* Encodes weights in a named format, then runs a layer that quantizes its rows and its result. */
static void test_a_layer(clg_context *ctx)
{
    const clg_named_format *named = clg_named_format_at(0);
    for (int i = 1; named && strcmp(named->name, "mxfp4") != 0; i++) named = clg_named_format_at(i);
    check(named, "mxfp4 is a format");
    if (!named) return;
    const clg_tensor_info square = clg_tensor_dense(CLG_FLOAT32, 2, (int64_t[]){2, 2});
    const clg_span w = upload(ctx, (float[]){2, 0.3f, -100, 1}, 16),
                   x = upload(ctx, (float[]){127, 1, 0, -2}, 16);
    const clg_parameters two_and_a_half = {.scales = upload(ctx, (uint8_t[]){128, 126}, 2)};
    clg_operator *op;
    clg_run_args args = {.a = w};

    const clg_convert_desc encode = {.src = square, .format = named->format, .conversion = CLG_ENCODE};
    expect(clg_convert_configure(ctx, &encode, &op, &err), CLG_OK, "");
    if (op) expect(clg_operator_run(op, &args, &err), CLG_INVALID, "scales has 0 bytes");
    const clg_span values = args.a = run_with(ctx, op, args, two_and_a_half);
    const clg_prepare_weights_desc prepare = {.values = clg_tensor_dense(CLG_FLOAT4_E2M1FN, 2, square.shape),
                                              .format = named->format};
    expect(clg_prepare_weights_configure(ctx, &prepare, &op, &err), CLG_OK, "");
    const clg_span weights = run_with(ctx, op, args, two_and_a_half);

    clg_linear_desc layer = {.x = square,
                             .x_kind = CLG_QUANTIZE_X_BY_ROWS,
                             .x_format = {.dtype = CLG_INT8, .scale = 1},
                             .k = 2,
                             .n = 2,
                             .w_format = named->format,
                             .output.format = {.dtype = CLG_INT16, .scale = 0.25f}};
    check(clg_linear_route_of(&layer) == CLG_MULTIPLIES_FLOATS, "FP4 is multiplied as floats");
    expect(clg_linear_configure(ctx, &layer, &op, &err), CLG_OK, "");
    const clg_span result = run_once(ctx, op, (clg_run_args){.a = x, .b = weights});
    int16_t quarters[4] = {0};
    expect(clg_buffer_read(ctx, result, quarters, &err), CLG_OK, "");
    check(quarters[0] == 968 && quarters[1] == 131 && quarters[2] == 96 && quarters[3] == -8,
          "the weights are 2, 0.25, -12 and 1");

    layer.w_format.bits = 3;
    expect(clg_linear_validate(NULL, &layer, NULL, &err), CLG_INVALID, "bits is 3");
    layer.w_format = (clg_format){.dtype = CLG_BFLOAT16};
    expect(clg_linear_validate(NULL, &layer, NULL, &err), CLG_INVALID_TYPE, "values are bfloat16");
    const clg_span spans[] = {w, x, two_and_a_half.scales, values, weights, result};
    for (size_t i = 0; i < sizeof spans / sizeof spans[0]; i++) clg_buffer_free(ctx, spans[i]);
}

static void test_matmul_and_cast(clg_context *ctx)
{
    static const clg_dtype results[][3] = {{CLG_BOOL, CLG_BOOL, CLG_BOOL},
                                           {CLG_UINT8, CLG_INT8, CLG_INT16},
                                           {CLG_UINT64, CLG_INT8, CLG_FLOAT64},
                                           {CLG_INT8, CLG_FLOAT16, CLG_FLOAT16},
                                           {CLG_INT16, CLG_FLOAT16, CLG_FLOAT32},
                                           {CLG_FLOAT8_E5M2, CLG_FLOAT16, CLG_FLOAT32},
                                           {CLG_BFLOAT16, CLG_COMPLEX64, CLG_COMPLEX64},
                                           {CLG_INT32, CLG_COMPLEX64, CLG_COMPLEX128}};
    clg_matmul_desc product = {0};
    for (size_t i = 0; i < sizeof results / sizeof results[0]; i++) {
        clg_summary summary = {0};
        product.a = clg_tensor_dense(results[i][0], 1, (int64_t[]){2});
        product.b = clg_tensor_dense(results[i][1], 1, (int64_t[]){2});
        expect(clg_matmul_validate(NULL, &product, &summary, &err), CLG_OK, "");
        check(summary.dst.dtype == results[i][2], "the result has NumPy's dtype");
    }
    product.dtype = CLG_BFLOAT16;
    expect(clg_matmul_validate(NULL, &product, NULL, &err), CLG_INVALID_TYPE, "dtype is bfloat16");
    product.dtype = CLG_COMPLEX64;
    product.dst = (clg_tensor_info){.dtype = CLG_COMPLEX64, .rank = 99};
    expect(clg_matmul_validate(NULL, &product, NULL, &err), CLG_INVALID, "out has 99 dimensions");
    product.dst = (clg_tensor_info){0};

    const clg_span a = upload(ctx, (int32_t[]){2, -3}, 8), b = upload(ctx, (float[]){1.25f, 2, 100, 4}, 16);
    clg_operator *op;
    expect(clg_matmul_configure(ctx, &product, &op, &err), CLG_OK, "");
    const clg_span sum = run_once(ctx, op, (clg_run_args){.a = a, .b = b});
    const clg_cast_desc cast = {.src = clg_tensor_dense(CLG_COMPLEX64, 0, NULL), .dst_dtype = CLG_INT16};
    expect(clg_cast_configure(ctx, &cast, &op, &err), CLG_OK, "");
    const clg_span cut = run_once(ctx, op, (clg_run_args){.a = sum});
    float parts[2] = {0};
    int16_t whole = 0;
    expect(clg_buffer_read(ctx, sum, parts, &err), CLG_OK, "");
    expect(clg_buffer_read(ctx, cut, &whole, &err), CLG_OK, "");
    check(parts[0] == -297.5f && parts[1] == -8 && whole == -297, "the product and its cast are right");
    const clg_span spans[] = {a, b, sum, cut};
    for (size_t i = 0; i < sizeof spans / sizeof spans[0]; i++) clg_buffer_free(ctx, spans[i]);
}

static bool stops_the_second_time(void *askings) { return ++*(int *)askings == 2; }

/* All of an operand is one element, so the product is very long, and takes little memory. */
static void test_an_interrupt(clg_context *ctx)
{
    clg_gemm_desc desc = {.a = {.dtype = CLG_FLOAT32, .rank = 2, .shape = {1 << 12, 1 << 20}},
                          .b = {.dtype = CLG_FLOAT32, .rank = 2, .shape = {1 << 20, 1 << 12}},
                          .alpha = 1,
                          .kernel.name = "blocks_4x8x4"};
    int askings = 0;
    const clg_span one = upload(ctx, &(float){1}, 4);
    clg_run_args args = {.a = one, .b = one, .interrupt = {stops_the_second_time, &askings}};
    clg_operator *op;
    expect(clg_buffer_alloc(ctx, 4 << 24, &args.dst, &err), CLG_OK, "");
    expect(clg_gemm_configure(ctx, &desc, &op, &err), CLG_OK, "");
    if (op) expect(clg_operator_run(op, &args, &err), CLG_INTERRUPTED, "interrupted");
    check(askings == 2 && !clg_context_is_busy(ctx), "an interrupted run leaves nothing behind");
    clg_operator_destroy(op);
    clg_buffer_free(ctx, args.dst);
    clg_buffer_free(ctx, one);
}

#define EXPECT_REFUSAL(change, status, message)                                                              \
    do {                                                                                                     \
        clg_gemm_desc desc = *good;                                                                          \
        change;                                                                                              \
        expect(clg_gemm_validate(ctx, &desc, NULL, &err), status, message);                                  \
    } while (0)

static void test_a_convolution(clg_context *ctx)
{
    clg_conv2d_desc desc = {.x = clg_tensor_dense(CLG_FLOAT32, 4, (int64_t[]){1, 1, 1, 3}),
                            .w = clg_tensor_dense(CLG_FLOAT32, 4, (int64_t[]){1, 1, 1, 2}),
                            .window.pads_to_same = true};
    const clg_span x = upload(ctx, (float[]){1, 2, 3}, 12), w = upload(ctx, (float[]){1, 10}, 8);
    clg_operator *op;
    expect(clg_conv2d_configure(ctx, &desc, &op, &err), CLG_OK, "");
    const clg_span dst = run_once(ctx, op, (clg_run_args){.a = x, .b = w});
    float y[3] = {0};
    expect(clg_buffer_read(ctx, dst, y, &err), CLG_OK, "");
    check(y[0] == 21 && y[1] == 32 && y[2] == 3, "the convolution is right");
    clg_buffer_free(ctx, x), clg_buffer_free(ctx, w), clg_buffer_free(ctx, dst);

    desc.window.size[0] = 2;
    expect(clg_conv2d_validate(NULL, &desc, NULL, &err), CLG_INVALID, "no matrix of 2 x 0 filters");
    desc.window.stride[1] = -1;
    expect(clg_conv2d_validate(NULL, &desc, NULL, &err), CLG_INVALID, "stride holds -1");
    desc.window.layout = (clg_image_layout)2;
    expect(clg_conv2d_validate(NULL, &desc, NULL, &err), CLG_INVALID, "layout 2 is unknown");
}

/* ONNX's ConvInteger, whose padding is the zero point of x. */
static void test_a_quantized_convolution(clg_context *ctx)
{
    const clg_format bytes = {.dtype = CLG_INT8, .scale = 1};
    clg_quant_conv2d_desc desc = {.layer = {.x = clg_tensor_dense(CLG_UINT8, 4, (int64_t[]){1, 1, 3, 1}),
                                            .x_kind = CLG_X_IS_QUANTIZED,
                                            .x_format = {.dtype = CLG_UINT8, .scale = 1, .zero_point = 100},
                                            .k = 2,
                                            .n = 1,
                                            .w_format = bytes},
                                  .window = {.layout = CLG_NHWC, .size = {1, 2}, .pads_to_same = true},
                                  .gives_sums = true};
    const clg_prepare_weights_desc prepare = {.values = clg_tensor_dense(CLG_INT8, 2, (int64_t[]){2, 1}),
                                              .format = bytes,
                                              .as_bytes =
                                                  clg_linear_route_of(&desc.layer) != CLG_MULTIPLIES_FLOATS};
    const clg_span x = upload(ctx, (uint8_t[]){101, 102, 103}, 3), w = upload(ctx, (int8_t[]){1, -10}, 2);
    clg_operator *op;
    expect(clg_prepare_weights_configure(ctx, &prepare, &op, &err), CLG_OK, "");
    const clg_span packed = run_once(ctx, op, (clg_run_args){.a = w});
    expect(clg_quant_conv2d_configure(ctx, &desc, &op, &err), CLG_OK, "");
    const clg_span dst = run_once(ctx, op, (clg_run_args){.a = x, .b = packed});
    int32_t sums[3] = {0};
    expect(clg_buffer_read(ctx, dst, sums, &err), CLG_OK, "");
    check(sums[0] == -19 && sums[1] == -28 && sums[2] == 3, "the integer convolution is right");
    const clg_span spans[] = {x, w, packed, dst};
    for (size_t i = 0; i < sizeof spans / sizeof spans[0]; i++) clg_buffer_free(ctx, spans[i]);

    desc.window.groups = 2;
    expect(clg_quant_conv2d_validate(NULL, &desc, NULL, &err), CLG_INVALID, "layout 'NHWC' takes");
    desc.window = (clg_window){0};
    expect(clg_quant_conv2d_validate(NULL, &desc, NULL, &err), CLG_INVALID, "no height or width");
    desc.layer.x_kind = CLG_QUANTIZE_X;
    desc.layer.x = clg_tensor_dense(CLG_FLOAT32, 4, desc.layer.x.shape);
    expect(clg_quant_conv2d_validate(NULL, &desc, NULL, &err), CLG_INVALID, "cannot quantize");
}

static void test_a_search(clg_context *ctx)
{
    clg_index *index;
    expect(clg_index_create(ctx, (clg_metric)3, &index, &err), CLG_INVALID, "metric 3 is unknown");
    expect(clg_index_create(ctx, CLG_METRIC_L2, &index, &err), CLG_OK, "");
    if (failures) return;
    const clg_search_desc desc = {.queries = clg_tensor_dense(CLG_FLOAT32, 1, (int64_t[]){2}), .k = 2};
    expect(clg_search_validate(index, &desc, NULL, &err), CLG_INVALID, "clg_index_add() has not been called");
    clg_vectors vectors = {.values = clg_tensor_dense(CLG_FLOAT32, 2, (int64_t[]){3, 2}),
                           .data = upload(ctx, (float[]){0, 0, 3, 4, 1, 1}, 24)};
    clg_run_args args = {
        .a = vectors.data, .dst = upload(ctx, (float[2]){0}, 8), .indices = upload(ctx, (int64_t[2]){0}, 16)};
    expect(clg_index_add(index, &vectors, &err), CLG_OK, "");
    expect(clg_search_run(index, &desc, &args, &err), CLG_OK, "");
    float values[2] = {0};
    int64_t indices[2] = {0};
    expect(clg_buffer_read(ctx, args.dst, values, &err), CLG_OK, "");
    expect(clg_buffer_read(ctx, args.indices, indices, &err), CLG_OK, "");
    check(values[0] == 0 && values[1] == 2 && indices[0] == 0 && indices[1] == 2, "the search is right");

    vectors.values.shape[0] = 4;
    expect(clg_index_add(index, &vectors, &err), CLG_INVALID, "vectors has 24 bytes, but needs 32");
    expect(clg_index_read(index, 2, 2, args.dst, &err), CLG_INVALID, "but the index has 3");
    expect(clg_search_run(index, &desc, &(clg_run_args){.a = args.a, .dst = args.dst}, &err), CLG_INVALID,
           "has 0 bytes");
    clg_index_truncate(index, 1);
    expect(clg_search_run(index, &desc, &args, &err), CLG_INVALID, "k is 2, but must be from 0 to 1");
    clg_index_destroy(index);
    clg_buffer_free(ctx, args.a), clg_buffer_free(ctx, args.dst), clg_buffer_free(ctx, args.indices);
}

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
    test_quantized_weights(ctx);
    test_a_layer(ctx);
    test_matmul_and_cast(ctx);
    test_a_convolution(ctx);
    test_a_quantized_convolution(ctx);
    test_a_search(ctx);
    test_an_interrupt(ctx);
    clg_context_destroy(ctx);
    return failures;
}
