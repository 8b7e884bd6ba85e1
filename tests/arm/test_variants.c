/* Runs each of Arm's variants against exact sums, or sees it refused on a processor without its instructions.
 * With CLGEMM_SHORT set it takes only the first. Exits with the count of failures. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "clgemm/clgemm.h"

/* Past a tile each way, and ragged. K is whole blocks. */
enum { M = 15, N = 43, K = 256 };

typedef struct {
    const char *variant;
    clg_dtype a, b;
    const char *format;        /* of a layer's weights */
    int missing_k, zero_point; /* the latter of both operands */
    bool is_column_major;      /* a, which a layer then quantizes beforehand */
} test_case;

static const test_case cases[] = {
    {"i8mm128_12", CLG_INT8, CLG_INT8},
    {"i8mm128_12", CLG_UINT8, CLG_UINT8, .missing_k = 5},
    {"i8mm128_12_packed", CLG_UINT8, CLG_INT8, .missing_k = 2, .zero_point = 3},
    {"i8mm128_12_packed", CLG_INT8, CLG_UINT8, .missing_k = 5, .zero_point = 3},
    {"sdot128_12", CLG_INT8, CLG_INT8},
    {"sdot128_12", CLG_UINT8, CLG_UINT8, .missing_k = 2},
    {"sdot128_12", CLG_UINT8, CLG_INT8, .missing_k = 5, .zero_point = 3},
    {"sdot128_12_packed", CLG_INT8, CLG_UINT8, .missing_k = 5},
    {"sdot128_1", CLG_INT8, CLG_INT8},
    {"sdot128_1_packed", CLG_UINT8, CLG_INT8},
    {"cpu128_12", CLG_FLOAT32, CLG_FLOAT32},
    {"cpu128_12_packed", CLG_UINT8, CLG_INT8},
    {"w4a8_sdot128_1", CLG_FLOAT32, CLG_FLOAT32, "q4_0"},
    {"w4a8_sdot128_1", CLG_FLOAT32, CLG_FLOAT32, "iq4_xs"},
    {"w4a8_sdot128_4", CLG_FLOAT32, CLG_FLOAT32, "q4_0"},
    {"w4a8_sdot128_4", CLG_FLOAT32, CLG_FLOAT32, "q8_0", .is_column_major = true},
    {"w4a8_sdot128_4", CLG_FLOAT32, CLG_FLOAT32, "q5_1"},
    {"w4a8_i8mm128_4", CLG_FLOAT32, CLG_FLOAT32, "q4_0"},
    {"w4a8_i8mm128_4", CLG_FLOAT32, CLG_FLOAT32, "q2_k", .is_column_major = true},
    {"w4a8_i8mm128_4", CLG_FLOAT32, CLG_FLOAT32, "mxfp4"},
    {"w4a16_gemv128_1", CLG_FLOAT32, CLG_FLOAT32, "nf4"},
    {"w4a16_gemv128_1", CLG_FLOAT32, CLG_FLOAT32, "mxfp8"},
    {"w4a16_gemv128_4", CLG_FLOAT32, CLG_FLOAT32, "q4_0"},
    {"cpu128_12", CLG_FLOAT32, CLG_FLOAT32, "mxfp4"},
};

typedef struct {
    _Alignas(CLG_SPAN_ALIGNMENT) float values[K * N];
} matrix;

static clg_error err;

static void must(clg_status status)
{
    if (status == CLG_OK) return;
    puts(err.message);
    exit(1);
}

/* Floats are integers with 127 in each block, so that quantizing rows changes nothing. */
static void fill(matrix *x, clg_dtype dtype)
{
    for (int i = 0; i < K * N; i++)
        if (dtype == CLG_FLOAT32)
            x->values[i] = (float)(i % 16 ? rand() % 255 - 127 : 127);
        else
            ((uint8_t *)x)[i] = (uint8_t)rand();
}

static double element(const matrix *x, clg_dtype dtype, int i)
{
    if (dtype == CLG_FLOAT32) return x->values[i];
    if (dtype == CLG_INT32) return ((const int32_t *)x)[i];
    return dtype == CLG_INT8 ? ((const int8_t *)x)[i] : ((const uint8_t *)x)[i];
}

/* A layer replaces b by what its weights stand for. */
static clg_status configure(clg_context *ctx, const test_case *c, matrix *b, clg_operator **op)
{
    clg_tensor_info of_a = clg_tensor_dense(c->a, 2, (int64_t[]){M, K - c->missing_k}),
                    of_b = clg_tensor_dense(c->b, 2, (int64_t[]){K - c->missing_k, N});
    if (c->is_column_major) of_a.strides_bytes[0] = sizeof(float), of_a.strides_bytes[1] = M * sizeof(float);
    clg_kernel kernel = {0};
    strcpy(kernel.name, c->variant);
    const clg_values zero = {c->zero_point};
    const clg_gemmlowp_desc of_bytes = {
        .a = of_a, .b = of_b, .a_zero_point = zero, .b_zero_point = zero, .kernel = kernel};
    if (c->a != CLG_FLOAT32) return clg_gemmlowp_configure(ctx, &of_bytes, op, &err);
    if (!c->format)
        return clg_gemm_configure(ctx, &(clg_gemm_desc){.a = of_a, .b = of_b, .alpha = 1, .kernel = kernel},
                                  op, &err);
    clg_qtensor *w;
    must(clg_quantize(&(clg_quantize_args){.x = {of_b, b}, .format = *clg_find_format(c->format)}, &w, &err));
    must(clg_dequantize(w, &(clg_array){of_b, b}, &err));
    const clg_linear_desc layer = {of_a,
                                   strstr(c->variant, "w4a8") ? CLG_QUANTIZE_X_BY_ROWS : CLG_X_IS_FLOAT,
                                   {.dtype = CLG_INT8, .scale = 1},
                                   w,
                                   .kernel = kernel};
    const clg_status status = clg_linear_configure(ctx, &layer, op, &err);
    clg_qtensor_release(w);
    return status;
}

static bool is_product(const test_case *c, const matrix *a, const matrix *b, const matrix *dst)
{
    const int size_k = K - c->missing_k;
    for (int i = 0; i < M * N; i++) {
        double sum = 0, size = 0;
        for (int k = 0; k < size_k; k++) {
            const int in_a = c->is_column_major ? k * M + i / N : i / N * size_k + k;
            const double term =
                (element(a, c->a, in_a) - c->zero_point) * (element(b, c->b, k * N + i % N) - c->zero_point);
            sum += term, size += fabs(term);
        }
        const double found = element(dst, c->a == CLG_FLOAT32 ? CLG_FLOAT32 : CLG_INT32, i);
        if (!(fabs(found - sum) <= (c->format ? 1e-6 * size : 0))) return false;
    }
    return true;
}

static bool passes(clg_context *ctx, const test_case *c)
{
    static matrix of[3];
    fill(&of[0], c->a), fill(&of[1], c->b);
    clg_operator *op;
    const clg_status status = configure(ctx, c, &of[1], &op);
    if ((strstr(c->variant, "sdot") && !(getauxval(AT_HWCAP) & HWCAP_ASIMDDP)) ||
        (strstr(c->variant, "i8mm") && !(getauxval(AT_HWCAP2) & HWCAP2_I8MM)))
        return status == CLG_INVALID && strstr(err.message, "lacks its instructions");
    must(status);
    clg_span spans[3];
    for (int i = 0; i < 3; i++) must(clg_buffer_borrow(ctx, &of[i], sizeof of[i], true, &spans[i], &err));
    bool is_right = true;
    /* The first run is queued, and the second is direct. */
    for (int run = 0; run < 2; run++) {
        memset(&of[2], 0, sizeof of[2]);
        must(clg_operator_run(op, &(clg_run_args){.a = spans[0], .b = spans[1], .dst = spans[2]}, &err));
        must(clg_context_finish(ctx, &err));
        is_right &= is_product(c, &of[0], &of[1], &of[2]);
    }
    for (int i = 0; i < 3; i++) clg_buffer_return(ctx, spans[i]);
    clg_operator_destroy(op);
    return is_right;
}

int main(void)
{
    clg_context *ctx;
    must(clg_context_create(0, &ctx, &err));
    int failures = 0;
    for (size_t i = 0; i < (getenv("CLGEMM_SHORT") ? 1 : sizeof cases / sizeof *cases); i++) {
        const test_case *c = &cases[i];
        const bool has_passed = passes(ctx, c);
        printf("%s, %s by %s: %s\n", c->variant, clg_dtype_name(c->a),
               c->format ? c->format : clg_dtype_name(c->b), has_passed ? "passed" : "FAILED");
        fflush(stdout);
        failures += !has_passed;
    }
    clg_context_destroy(ctx);
    return failures;
}
