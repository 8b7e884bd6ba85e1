/* What only a C caller can get wrong: spans, descriptions and interrupts. Prints each failure, and exits with
 * their count. */
#include <math.h>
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
static clg_span run_once(clg_context *ctx, clg_operator *op, clg_run_args args)
{
    if (!op) return (clg_span){0};
    const size_t bytes = clg_tensor_extent_bytes(&clg_operator_summary(op)->dst);
    expect(clg_buffer_alloc(ctx, bytes, &args.dst, &err), CLG_OK, "");
    expect(clg_operator_run(op, &args, &err), CLG_OK, "");
    clg_operator_destroy(op);
    return args.dst;
}

/* One tensor serves a layer of floats and one of bytes, and its operators outlive it. */
static void test_resident_weights(clg_context *ctx)
{
    const clg_tensor_info square = clg_tensor_dense(CLG_FLOAT32, 2, (int64_t[]){2, 2});
    const clg_span w = upload(ctx, (float[]){1, 2, -3, 100}, 16),
                   x = upload(ctx, (float[]){127, 1, 0, 127}, 16);
    clg_quantize_args args = {.x = {square, NULL, ctx, {w.mem, 0, 15}},
                              .format = {.dtype = CLG_INT8, .bits = 4, .scale = 0.5f, .zero_point = 1},
                              .qparams = &(clg_qparams){0}};
    clg_linear_desc layer = {.x = square, .x_format = {.dtype = CLG_INT8, .scale = 1}};
    clg_qtensor *q;
    expect(clg_linear_validate(ctx, &layer, NULL, &err), CLG_INVALID, "there is no w");
    expect(clg_quantize(&args, &q, &err), CLG_INVALID, "x has 15 bytes, but needs 16");
    args.x.span = w;
    expect(clg_quantize(&args, &q, &err), CLG_OK, "");
    clg_operator *ops[2];
    layer.w = q;
    expect(clg_linear_configure(ctx, &layer, &ops[0], &err), CLG_OK, "");
    layer.x_kind = CLG_QUANTIZE_X_BY_ROWS;
    expect(clg_linear_configure(ctx, &layer, &ops[1], &err), CLG_OK, "");
    clg_qtensor_release(q);
    for (int i = 0; i < 2; i++) {
        const clg_span result = run_once(ctx, ops[i], (clg_run_args){.a = x});
        float sums[4] = {0};
        expect(clg_buffer_read(ctx, result, sums, &err), CLG_OK, "");
        check(sums[0] == 124 && sums[1] == 257 && sums[2] == -381 && sums[3] == 381, "100 saturates to 3");
        clg_buffer_free(ctx, result);
    }
    clg_buffer_free(ctx, w);
    clg_buffer_free(ctx, x);
}

/* The inputs are equal, so the second weight makes up for the rounding of the first. */
static void test_gptq(clg_context *ctx)
{
    float x[200], weights[] = {0.4f, 0.4f}, rounded[2] = {0};
    for (int i = 0; i < 200; i++) x[i] = 1;
    const clg_tensor_info column = clg_tensor_dense(CLG_FLOAT32, 2, (int64_t[]){2, 1});
    clg_statistics *statistics;
    clg_qtensor *q;
    expect(clg_statistics_create(ctx, 2, true, &statistics, &err), CLG_OK, "");
    clg_method_args args = {
        .w = {column, weights},
        .format = {.dtype = CLG_INT8, .scale = 1, .chooser = CLG_SYMMETRIC, .min_scale = 1},
        .statistics = statistics,
        .rounding = CLG_GPTQ + 1};
    expect(clg_quantize_by_method(&args, &q, &err), CLG_INVALID, "is unknown");
    args.rounding = CLG_GPTQ;
    expect(clg_quantize_by_method(&args, &q, &err), CLG_INVALID, "hold no samples");
    expect(clg_statistics_add(statistics, &(clg_samples){{column, x}}, &err), CLG_INVALID,
           "must be (samples, 2)");
    const clg_samples samples = {{clg_tensor_dense(CLG_FLOAT32, 2, (int64_t[]){100, 2}), x}};
    expect(clg_statistics_add(statistics, &samples, &err), CLG_OK, "");
    expect(clg_quantize_by_method(&args, &q, &err), CLG_OK, "");
    expect(clg_dequantize(q, &(clg_array){column, rounded}, &err), CLG_OK, "");
    double loss = 0;
    expect(clg_statistics_loss(statistics, &args.w, q, NULL, &loss, &err), CLG_OK, "");
    check(rounded[0] + rounded[1] == 1 && loss > 0.039 && loss < 0.041, "the output is 1 for 0.8");
    clg_qtensor_release(q);
    clg_statistics_destroy(statistics);
}

/* Encodes weights in a named format, then runs a layer that quantizes its rows and its result. */
static void test_a_layer(clg_context *ctx)
{
    const clg_tensor_info square = clg_tensor_dense(CLG_FLOAT32, 2, (int64_t[]){2, 2});
    clg_quantize_args args = {.x = {square, (float[]){2, 0.3f, -100, 1}},
                              .format = *clg_find_format("mxfp4"),
                              .qparams = &(clg_qparams){0}};
    clg_qtensor *w;
    expect(clg_quantize(&args, &w, &err), CLG_INVALID, "the qparams lack them");
    args.qparams = &(clg_qparams){{(float[]){2, 0.75f}}};
    expect(clg_quantize(&args, &w, &err), CLG_INVALID, "hold 0.75, which the format cannot");
    args.qparams->of[CLG_SCALES][1] = 0.5f;
    expect(clg_quantize(&args, &w, &err), CLG_OK, "");

    const clg_linear_desc layer = {.x = square,
                                   .x_kind = CLG_QUANTIZE_X_BY_ROWS,
                                   .x_format = {.dtype = CLG_INT8, .scale = 1},
                                   .w = w,
                                   .output.format = {.dtype = CLG_INT16, .scale = 0.25f}};
    clg_operator *op;
    expect(clg_linear_configure(ctx, &layer, &op, &err), CLG_OK, "");
    const clg_span x = upload(ctx, (float[]){127, 1, 0, -2}, 16),
                   result = run_once(ctx, op, (clg_run_args){.a = x});
    int16_t quarters[4] = {0};
    expect(clg_buffer_read(ctx, result, quarters, &err), CLG_OK, "");
    check(quarters[0] == 968 && quarters[1] == 131 && quarters[2] == 96 && quarters[3] == -8,
          "the weights are 2, 0.25, -12 and 1");
    clg_qtensor_release(w);
    clg_buffer_free(ctx, x);
    clg_buffer_free(ctx, result);
}

/* With weights of 1 and 0 the layer gives back x's first element, as NVFP4 rounds it. */
static void test_block_scaled_activations(clg_context *ctx)
{
    const clg_quantize_args args = {
        .x = {clg_tensor_dense(CLG_FLOAT32, 2, (int64_t[]){2, 1}), (float[]){1, 0}},
        .format = *clg_find_format("mxfp4")};
    clg_qtensor *w;
    expect(clg_quantize(&args, &w, &err), CLG_OK, "");
    clg_linear_desc layer = {.x = clg_tensor_dense(CLG_FLOAT32, 1, (int64_t[]){2}),
                             .x_kind = CLG_QUANTIZE_X_BY_ROWS,
                             .x_format = *clg_find_format("q8_0"),
                             .w = w};
    expect(clg_linear_validate(ctx, &layer, NULL, &err), CLG_INVALID, "must be NVFP4 or an MX format");
    layer.x_format = *clg_find_format("nvfp4");
    clg_operator *op;
    expect(clg_linear_configure(ctx, &layer, &op, &err), CLG_OK, "");
    const clg_span x = upload(ctx, (float[]){2464, 2688}, 8),
                   result = run_once(ctx, op, (clg_run_args){.a = x});
    float sum = 0;
    expect(clg_buffer_read(ctx, result, &sum, &err), CLG_OK, "");
    check(sum == 2688, "5.5 times the scale of 448 becomes 6 times");
    clg_qtensor_release(w);
    clg_buffer_free(ctx, x);
    clg_buffer_free(ctx, result);
}

static void test_experts(clg_context *ctx)
{
    const clg_quantize_args args = {
        .x = {clg_tensor_dense(CLG_FLOAT32, 3, (int64_t[]){2, 2, 1}), (float[]){1, 2, 3, 4}},
        .format = {.dtype = CLG_INT8, .scale = 1},
        .qparams = &(clg_qparams){0}};
    clg_qtensor *w;
    expect(clg_quantize(&args, &w, &err), CLG_OK, "");
    clg_linear_desc layer = {.x = clg_tensor_dense(CLG_FLOAT32, 1, (int64_t[]){2}), .w = w};
    expect(clg_linear_validate(ctx, &layer, NULL, &err), CLG_INVALID, "must be a matrix");
    layer.experts = clg_tensor_dense(CLG_INT32, 1, (int64_t[]){3});
    clg_operator *op;
    expect(clg_linear_configure(ctx, &layer, &op, &err), CLG_OK, "");
    const clg_span x = upload(ctx, (float[]){10, 1}, 8), ids = upload(ctx, (int32_t[]){1, 2, 0}, 12),
                   result = run_once(ctx, op, (clg_run_args){.a = x, .experts = ids});
    float sums[3] = {0};
    expect(clg_buffer_read(ctx, result, sums, &err), CLG_OK, "");
    check(sums[0] == 34 && isnan(sums[1]) && sums[2] == 12, "there is no expert 2");
    clg_qtensor_release(w);
    clg_buffer_free(ctx, x);
    clg_buffer_free(ctx, ids);
    clg_buffer_free(ctx, result);
}

static void test_formats_that_cannot_be(void)
{
    static float zeros[96];
    const clg_format q4_k = *clg_find_format("q4_k");
    const struct {
        clg_format format;
        clg_status status;
        const char *message;
    } bad[] = {{q4_k, CLG_INVALID, "needs a multiple of 256; pad it to 256, or use the format q4_0"},
               {{.dtype = CLG_FLOAT4_E2M1FN, .bits = 3}, CLG_INVALID, "bits is 3"},
               {{.dtype = CLG_BFLOAT16}, CLG_INVALID_TYPE, "values are bfloat16"},
               {{.dtype = CLG_INT8, .granularity = CLG_PER_BLOCK}, CLG_INVALID, "block is 0"},
               {{.dtype = CLG_INT8, .granularity = CLG_PER_INDEX, .axis = 2}, CLG_INVALID, "axis 2"},
               {{.dtype = CLG_INT8, .super_block = 4}, CLG_INVALID, "a super-block is whole blocks"},
               {{.dtype = CLG_INT8, .chooser = CLG_NVFP4}, CLG_INVALID, "chooser cannot make"},
               {{.dtype = CLG_INT8, .chooser = (clg_chooser)99}, CLG_INVALID, "chooser 99"}};
    for (size_t i = 0; i < sizeof bad / sizeof bad[0]; i++) {
        const clg_quantize_args args = {{clg_tensor_dense(CLG_FLOAT32, 2, (int64_t[]){96, 1}), zeros},
                                        bad[i].format};
        clg_qtensor *q;
        expect(clg_quantize(&args, &q, &err), bad[i].status, bad[i].message);
        check(!q, "a failure gives no tensor");
    }
    check(!clg_find_format("q7_k"), "an unknown name gives no format");
}

static void test_streams_of_codes(void)
{
    int8_t given[] = {1, -2, 3, -4, -1}, back[5] = {0};
    uint8_t stream[3] = {0xAA, 0xAA, 0xAA};
    clg_array codes = {.info = clg_tensor_dense(CLG_INT8, 1, (int64_t[]){5}), .host = given};
    expect(clg_pack_codes(&codes, 3, stream, &err), CLG_OK, "");
    check(stream[0] == 0xF1 && stream[1] == 0x78 && stream[2] == 0xAA,
          "15 bits fill two bytes, lowest first");
    codes.host = back;
    expect(clg_unpack_codes(stream, 3, &codes, &err), CLG_OK, "");
    check(memcmp(given, back, sizeof back) == 0, "unpacking extends the signs");
    expect(clg_pack_codes(&codes, 9, stream, &err), CLG_INVALID, "bits is 9");
    expect(clg_unpack_codes(NULL, 3, &codes, &err), CLG_INVALID, "stream is NULL");
    codes.info = clg_tensor_dense(CLG_FLOAT32, 1, (int64_t[]){1});
    expect(clg_pack_codes(&codes, 3, stream, &err), CLG_INVALID_TYPE, "integers of 8 or 16 bits");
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
    const clg_codes_args codes = {{clg_tensor_dense(CLG_INT8, 2, (int64_t[]){2, 1}), (int8_t[]){1, -10}},
                                  {.dtype = CLG_INT8, .scale = 1}};
    clg_qtensor *w;
    expect(clg_qtensor_from_codes(&codes, &w, &err), CLG_OK, "");
    clg_quant_conv2d_desc desc = {.layer = {.x = clg_tensor_dense(CLG_UINT8, 4, (int64_t[]){1, 1, 3, 1}),
                                            .x_kind = CLG_X_IS_QUANTIZED,
                                            .x_format = {.dtype = CLG_UINT8, .scale = 1, .zero_point = 100},
                                            .w = w},
                                  .window = {.layout = CLG_NHWC, .size = {1, 2}, .pads_to_same = true},
                                  .gives_sums = true};
    const clg_span x = upload(ctx, (uint8_t[]){101, 102, 103}, 3);
    clg_operator *op;
    expect(clg_quant_conv2d_configure(ctx, &desc, &op, &err), CLG_OK, "");
    const clg_span dst = run_once(ctx, op, (clg_run_args){.a = x});
    int32_t sums[3] = {0};
    expect(clg_buffer_read(ctx, dst, sums, &err), CLG_OK, "");
    check(sums[0] == -19 && sums[1] == -28 && sums[2] == 3, "the integer convolution is right");
    clg_buffer_free(ctx, x);
    clg_buffer_free(ctx, dst);

    desc.window.groups = 2;
    expect(clg_quant_conv2d_validate(NULL, &desc, NULL, &err), CLG_INVALID, "layout 'NHWC' takes");
    desc.window = (clg_window){0};
    expect(clg_quant_conv2d_validate(NULL, &desc, NULL, &err), CLG_INVALID, "no height or width");
    desc.layer.x_kind = CLG_QUANTIZE_X;
    desc.layer.x = clg_tensor_dense(CLG_FLOAT32, 4, desc.layer.x.shape);
    expect(clg_quant_conv2d_validate(NULL, &desc, NULL, &err), CLG_INVALID, "cannot quantize");
    clg_qtensor_release(w);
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
    test_resident_weights(ctx);
    test_formats_that_cannot_be();
    test_streams_of_codes();
    test_gptq(ctx);
    test_a_layer(ctx);
    test_block_scaled_activations(ctx);
    test_experts(ctx);
    test_matmul_and_cast(ctx);
    test_a_convolution(ctx);
    test_a_quantized_convolution(ctx);
    test_a_search(ctx);
    test_an_interrupt(ctx);
    clg_context_destroy(ctx);
    return failures;
}
