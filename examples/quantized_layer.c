/* An int8 layer on the caller's own OpenCL queue and buffers: prepare the weights once, then run.
 * Build and run it with `make example`. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <clgemm/clgemm.h>

enum { M = 32, N = 48, K = 64, INPUT_ZERO_POINT = 128 };

static uint8_t input[M][K];
static int8_t weights[K][N], output[M][N];
static float scales[N];
static clg_error err;

static void require(bool condition, const char *message)
{
    if (condition) return;
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static void check(clg_status status) { require(status == CLG_OK, err.message); }

/* With no bytes, an empty span. */
static clg_span new_span(cl_context context, size_t bytes, void *contents)
{
    if (bytes == 0) return (clg_span){0};
    cl_mem mem = clCreateBuffer(context, contents ? CL_MEM_COPY_HOST_PTR : 0, bytes, contents, NULL);
    require(mem, "clCreateBuffer failed");
    return (clg_span){mem, 0, bytes};
}

static void make_data(void)
{
    for (int k = 0; k < K; k++) {
        for (int m = 0; m < M; m++) input[m][k] = (uint8_t)(m * 37 + k * 11);
        for (int n = 0; n < N; n++) weights[k][n] = (int8_t)((k * 29 + n * 53) % 255 - 127);
    }
    for (int n = 0; n < N; n++) scales[n] = 1.0F / (float)(900 + n);
}

static bool output_is_right(void)
{
    for (int m = 0; m < M; m++)
        for (int n = 0; n < N; n++) {
            int sum = 0;
            for (int k = 0; k < K; k++) sum += (input[m][k] - INPUT_ZERO_POINT) * weights[k][n];
            if ((float)output[m][n] != fminf(fmaxf(rintf((float)sum * scales[n]), -128), 127)) return false;
        }
    return true;
}

int main(void)
{
    make_data();
    cl_platform_id platform;
    cl_device_id device;
    require(!clGetPlatformIDs(1, &platform, NULL) &&
                !clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL),
            "there is no OpenCL device");
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    clg_context *ctx;
    check(clg_context_from_queue(queue, &ctx, &err));

    /* Pack the weights, with their column sums, in the layout that this device likes best. */
    clg_pack_desc packing = {.src = clg_tensor_dense(CLG_INT8, 2, (int64_t[]){K, N})};
    clg_operator *pack, *layer;
    check(clg_prepared_layout(ctx, CLG_INT8, CLG_HIGHEST, &packing.layout, &err));
    check(clg_pack_configure(ctx, &packing, &pack, &err));
    const clg_tensor_info *packed = &clg_operator_summary(pack)->dst;
    const clg_run_args preparation = {.a = new_span(context, sizeof weights, weights),
                                      .dst = new_span(context, clg_tensor_extent_bytes(packed), NULL)};
    check(clg_operator_run(pack, &preparation, &err));

    const clg_gemmlowp_desc desc = {
        .a = clg_tensor_dense(CLG_UINT8, 2, (int64_t[]){M, K}),
        .b = *packed,
        .a_zero_point.value = INPUT_ZERO_POINT,
        .output = {.kind = CLG_STAGE_REQUANTIZE,
                   .dtype = CLG_INT8,
                   .scale = {.data = scales, .dtype = CLG_FLOAT32, .rank = 1, .shape = (int64_t[]){N}}},
    };
    check(clg_gemmlowp_configure(ctx, &desc, &layer, &err));
    const clg_summary *summary = clg_operator_summary(layer);
    const clg_run_args args = {.a = new_span(context, sizeof input, input),
                               .b = preparation.dst,
                               .dst = new_span(context, sizeof output, NULL),
                               .workspace = new_span(context, summary->workspace_bytes, NULL)};
    check(clg_operator_run(layer, &args, &err));
    require(!clEnqueueReadBuffer(queue, args.dst.mem, CL_TRUE, 0, sizeof output, output, 0, NULL, NULL),
            "the read failed");
    require(output_is_right(), "the result differs from the reference");
    printf("%s on %s matches the reference\n", summary->kernel.name, clg_context_device(ctx)->name);

    clg_operator_destroy(layer);
    clg_operator_destroy(pack);
    clg_context_destroy(ctx);
    const cl_mem buffers[] = {preparation.a.mem, args.a.mem, args.b.mem, args.dst.mem, args.workspace.mem};
    for (size_t i = 0; i < sizeof buffers / sizeof(cl_mem); i++)
        if (buffers[i]) clReleaseMemObject(buffers[i]);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
    return 0;
}
