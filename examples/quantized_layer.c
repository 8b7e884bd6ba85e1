/* Quantizes float weights to Q4_K, and runs a layer with them on the caller's own OpenCL queue and buffers.
 * Build and run it with `make example`. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <clgemm/clgemm.h>

enum { M = 8, N = 48, K = 512 };

static float input[M][K], weights[K][N], dequantized[K][N], output[M][N];
static clg_error err;

static void require(bool condition, const char *message)
{
    if (condition) return;
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static void check(clg_status status) { require(status == CLG_OK, err.message); }

static clg_span new_span(cl_context context, size_t bytes, void *contents)
{
    cl_mem mem = clCreateBuffer(context, contents ? CL_MEM_COPY_HOST_PTR : 0, bytes, contents, NULL);
    require(mem, "clCreateBuffer failed");
    return (clg_span){mem, 0, bytes};
}

static void make_data(void)
{
    for (int k = 0; k < K; k++) {
        for (int m = 0; m < M; m++) input[m][k] = sinf((float)(m * 37 + k * k));
        for (int n = 0; n < N; n++) weights[k][n] = cosf((float)(k * 29 + n * n * 53));
    }
}

static bool output_is_right(void)
{
    for (int m = 0; m < M; m++)
        for (int n = 0; n < N; n++) {
            double sum = 0;
            for (int k = 0; k < K; k++) sum += (double)input[m][k] * dequantized[k][n];
            if (!(fabs(output[m][n] - sum) < 1e-3)) return false;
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

    const clg_tensor_info matrix = clg_tensor_dense(CLG_FLOAT32, 2, (int64_t[]){K, N});
    const clg_quantize_args floats = {.x = {matrix, weights}, .format = *clg_find_format("q4_k")};
    clg_qtensor *w;
    check(clg_quantize(&floats, &w, &err));

    /* Configuring packs w for the device. */
    const clg_linear_desc desc = {.x = clg_tensor_dense(CLG_FLOAT32, 2, (int64_t[]){M, K}), .w = w};
    clg_operator *layer;
    check(clg_linear_configure(ctx, &desc, &layer, &err));
    const clg_run_args args = {.a = new_span(context, sizeof input, input),
                               .dst = new_span(context, sizeof output, NULL)};
    check(clg_operator_run(layer, &args, &err));
    require(!clEnqueueReadBuffer(queue, args.dst.mem, CL_TRUE, 0, sizeof output, output, 0, NULL, NULL),
            "the read failed");

    check(clg_dequantize(w, &(clg_array){matrix, dequantized}, &err));
    require(output_is_right(), "the result differs from the reference");
    printf("%s on %s matches the reference, at %g bits a weight\n", clg_operator_summary(layer)->kernel.name,
           clg_context_device(ctx)->name, 8.0 * (double)clg_qtensor_describe(w)->bytes / (K * N));

    clg_operator_destroy(layer);
    clg_qtensor_release(w);
    clg_context_destroy(ctx);
    clReleaseMemObject(args.a.mem);
    clReleaseMemObject(args.dst.mem);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
    return 0;
}
