/* Plans an operation for a recorded device, with no OpenCL, and prints the plan.
 *
 *     plan_tool device=h100 dtype=int8 m=4096 n=4096 k=4096 prepared=1 [programs=DIRECTORY] ...
 *
 * The first line is the kernel, the workspace's size and the number of splits. Each further line is a step:
 * entry, work-groups, group size, register limit, the most work-groups in a launch, rough nanoseconds. With
 * `programs`, step i's source is written to i.cl. With `list=1` it prints the product kernels' names instead.
 *
 * It exits with 1 if the planner refuses, and with 2 for an option or a value that it does not know. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/dtype.h"
#include "plan/op/methods.h"
#include "plan/op/qtensor.h"
#include "plan/op/search/store.h"
#include "plan/planners.h"
#include "plan/select/select.h"

#define GPU(device_name, units, gibibytes)                                                                   \
    .info = {.name = (device_name),                                                                          \
             .type = CLG_DEVICE_GPU,                                                                         \
             .compute_units = (units),                                                                       \
             .has_float64 = true,                                                                            \
             .max_buffer_bytes = (uint64_t)(gibibytes) << 30}
#define CPU(device_name)                                                                                     \
    .info = {.name = (device_name),                                                                          \
             .type = CLG_DEVICE_CPU,                                                                         \
             .compute_units = 8,                                                                             \
             .max_buffer_bytes = 1 << 30},                                                                   \
    .target = &clg_cpu_target, .max_group_size = 1024, .local_bytes = 32 << 10
#define NVIDIA .target = &clg_nvidia_target, .max_group_size = 1024, .local_bytes = 48 << 10
#define GENERIC(device_name)                                                                                 \
    GPU(device_name, 36, 4), .target = &clg_generic_target, .max_group_size = 256, .local_bytes = 32 << 10

/* The H100's facts were read from one. The others are what its fall-backs, and other devices, would see. */
static const clg_device_facts devices[] = {
    {GPU("h100", 132, 19), NVIDIA,
     .capabilities =
         CLG_CAP_DP4A | CLG_CAP_TURING | CLG_CAP_PTX | CLG_CAP_MMA | CLG_CAP_LARGE_LOCAL | CLG_CAPS_OF_SM90},
    {GPU("without_wgmma", 132, 19), NVIDIA, .capabilities = CLG_CAP_PTX | CLG_CAP_MMA | CLG_CAP_LARGE_LOCAL},
    {GPU("without_large_local", 132, 19), NVIDIA, .capabilities = CLG_CAP_PTX | CLG_CAP_MMA},
    {GPU("without_mma", 132, 19), NVIDIA},
    {GPU("t4", 40, 3), .target = &clg_turing_target, .max_group_size = 1024, .local_bytes = 48 << 10,
     .capabilities = CLG_CAP_DP4A | CLG_CAP_TURING},
    {GPU("pascal", 20, 2), NVIDIA, .capabilities = CLG_CAP_DP4A},
    {GENERIC("generic")},
    {GENERIC("sdot4"), .capabilities = CLG_CAP_SDOT4},
    {GENERIC("sudot4"), .capabilities = CLG_CAP_SUDOT4},
    {GENERIC("khronos_dot"), .capabilities = CLG_CAP_KHRONOS_DOT},
    {GENERIC("arm_dot"), .capabilities = CLG_CAP_ARM_DOT},
    {GPU("tiny", 2, 1), .target = &clg_generic_target, .max_group_size = 16, .local_bytes = 1 << 10},
    {CPU("sse"), .vector_bytes = 16},
    {CPU("arm"), .vector_bytes = 16, .byte_vector_bytes = 16,
     .capabilities = CLG_CAP_AARCH64 | CLG_CAP_NEON_DOT},
    {CPU("i8mm"), .vector_bytes = 16, .byte_vector_bytes = 16,
     .capabilities = CLG_CAP_AARCH64 | CLG_CAP_NEON_DOT | CLG_CAP_I8MM},
    {CPU("avx512"), .vector_bytes = 64,
     .capabilities = CLG_CAP_VNNI_256 | CLG_CAP_VNNI_512 | CLG_CAP_BF16_DOT},
    {CPU("amx"), .vector_bytes = 64, .capabilities = CLG_CAP_VNNI_512 | CLG_CAP_AMX},
};

static const char *const options[] = {"device",
                                      "watchdog",
                                      "programs",
                                      "list",
                                      "dtype",
                                      "precision",
                                      "batches",
                                      "m",
                                      "n",
                                      "k",
                                      "kernel",
                                      "search",
                                      "best",
                                      "topk",
                                      "window",
                                      "groups",
                                      "a_transposed",
                                      "b_transposed",
                                      "format",
                                      "whole_scales",
                                      "packs",
                                      "spread",
                                      "largest_scale",
                                      "step",
                                      "method",
                                      "quantize_x",
                                      "x_format",
                                      "rotation",
                                      "experts",
                                      "input_scale",
                                      "prepared",
                                      "prepared_for",
                                      "matmul",
                                      "every_term"};
static char **arguments;

static _Noreturn void refuse(const char *kind, const char *given)
{
    fprintf(stderr, "plan_tool: '%s' is no %s\n", given, kind);
    exit(2);
}

/* NULL if the argument has another key. */
static const char *value_in(const char *argument, const char *key)
{
    const size_t length = strlen(key);
    return strncmp(argument, key, length) == 0 && argument[length] == '=' ? argument + length + 1 : NULL;
}

static const char *text(const char *key, const char *fallback)
{
    for (char **argument = arguments; *argument; argument++)
        if (value_in(*argument, key)) return value_in(*argument, key);
    return fallback;
}

static int64_t number(const char *key, const char *fallback)
{
    const char *digits = text(key, fallback);
    char *end;
    const int64_t value = strtoll(digits, &end, 10);
    if (end == digits || *end || value < 0) refuse("count", digits);
    return value;
}

/* A number from 0, the default, to `last`. */
static int choice(const char *key, int last)
{
    if (number(key, "0") > last) refuse(key, text(key, ""));
    return (int)number(key, "0");
}

static clg_dtype dtype_named(const char *name)
{
    clg_dtype dtype = CLG_NO_DTYPE + 1;
    while (clg_dtype_bytes(dtype) && strcmp(clg_dtype_name(dtype), name) != 0) dtype++;
    if (!clg_dtype_bytes(dtype)) refuse("dtype", name);
    return dtype;
}

/* Besides the named ones: "int4" in blocks, and "int8" and "symmetric" with a scale for each column. */
static clg_format format_named(const char *name)
{
    if (clg_find_format(name)) return *clg_find_format(name);
    if (strcmp(name, "int4") == 0)
        return (clg_format){.dtype = CLG_INT8,
                            .bits = 4,
                            .granularity = CLG_PER_BLOCK,
                            .block = 128,
                            .scale_dtype = CLG_FLOAT32,
                            .has_zero_points = true,
                            .scale = 1};
    if (strcmp(name, "int8") != 0 && strcmp(name, "symmetric") != 0) refuse("format", name);
    return (clg_format){.dtype = CLG_INT8,
                        .granularity = CLG_PER_INDEX,
                        .axis = 1,
                        .scale_dtype = CLG_FLOAT32,
                        .has_zero_points = strcmp(name, "symmetric") != 0,
                        .scale = 1};
}

static clg_tensor_info matrices(clg_dtype dtype, int64_t batches, int64_t rows, int64_t columns,
                                bool by_columns)
{
    clg_tensor_info info = clg_tensor_dense(dtype, 3, (int64_t[]){batches, rows, columns});
    if (by_columns)
        info.strides_bytes[1] = clg_item_bytes(dtype), info.strides_bytes[2] = rows * clg_item_bytes(dtype);
    return info;
}

/* For the `best` of n vectors of k terms, by the metric of the number `search`. Without that, it fills a
 * store. */
static clg_status plan_search(const clg_device_facts *facts, clg_dtype dtype, clg_kernel kernel,
                              clg_plan **plan, clg_error *err)
{
    const int64_t m = number("m", "1"), n = number("n", "1"), k = number("k", "1");
    clg_vectors vectors = {0};
    if (text("format", NULL)) vectors.format = format_named(text("format", ""));
    vectors.format.axis = 1 - vectors.format.axis;
    vectors.values =
        clg_tensor_dense(vectors.format.dtype ? vectors.format.dtype : dtype, 2, (int64_t[]){n, k});
    clg_store store;
    CLG_TRY(clg_describe_store(facts, (clg_metric)choice("search", CLG_METRIC_L2), &vectors, &store, err));
    clg_set_capacity(&store, store.count = n);
    if (!text("best", NULL))
        return clg_plan_create(&clg_store_fill_planner, facts, &(clg_store_fill_desc){&store, vectors.values},
                               plan, err);
    const clg_search_step_desc desc = {.store = &store,
                                       .queries = clg_tensor_dense(dtype, 2, (int64_t[]){m, k}),
                                       .queries_are_aligned = true,
                                       .k = number("best", "1"),
                                       .kernel = kernel};
    return clg_plan_create(&clg_search_step_planner, facts, &desc, plan, err);
}

/* One of the steps that make and read a (k, n) quantized tensor. */
static clg_status plan_step(const clg_device_facts *facts, clg_dtype dtype, clg_plan **plan, clg_error *err)
{
    const clg_tensor_info reals = clg_tensor_dense(dtype, 2, (int64_t[]){number("k", "1"), number("n", "1")});
    const clg_format format = format_named(text("format", "int4"));
    static const float by_row[1 << 16];
    const gather_params nibbles = {
        .rank = 1, .lengths = {reals.shape[0]}, .strides = {1}, .src_bits = 4, .dst_bits = 8};
    const struct {
        const char *name;
        const clg_planner *planner;
        const void *desc;
    } steps[] = {{"ranges", &clg_ranges_planner, &(clg_ranges_desc){reals, format}},
                 {"choose", &clg_choose_planner, &(clg_choose_desc){reals, format}},
                 {"clip", &clg_clip_planner, &(clg_choose_desc){reals, format}},
                 {"clip_by_outputs", &clg_clip_planner, &(clg_choose_desc){reals, format, {by_row, by_row}}},
                 {"method", &clg_method_planner,
                  &(clg_method_desc){choice("method", CLG_SHIFT_WEIGHTS), 1, PANEL, .reals = dtype,
                                     .format = number("method", "0") == CLG_SWEEP ? &format : NULL}},
                 {"convert", &clg_convert_planner, &(clg_convert_desc){reals, format, true}},
                 {"gather", &clg_gather_planner, &(clg_gather_desc){nibbles, NULL, reals.shape[0]}},
                 {"transform", &clg_transform_planner, &(clg_transform_desc){reals, {.rotation = 32}}}};
    int i = 0;
    while (i < CLG_COUNT(steps) && strcmp(steps[i].name, text("step", "")) != 0) i++;
    if (i == CLG_COUNT(steps)) refuse("step", text("step", ""));
    return clg_plan_create(steps[i].planner, facts, steps[i].desc, plan, err);
}

static clg_status make_plan(const clg_device_facts *facts, clg_plan **plan, clg_error *err)
{
    const clg_dtype dtype = dtype_named(text("dtype", "float32"));
    const clg_precision precision = (clg_precision)choice("precision", CLG_FAST);
    const int64_t batches = number("batches", "1"), m = number("m", "1"), n = number("n", "1"),
                  k = number("k", "1");
    clg_kernel kernel = {0};
    snprintf(kernel.name, sizeof kernel.name, "%s", text("kernel", ""));
    if (text("step", NULL)) return plan_step(facts, dtype, plan, err);
    if (text("search", NULL)) return plan_search(facts, dtype, kernel, plan, err);
    if (choice("topk", 1)) {
        const clg_topk_desc desc = {
            .x = clg_tensor_dense(dtype, 2, (int64_t[]){m, n}), .k = k, .axis = -1, .kernel = kernel};
        return clg_plan_create(&clg_topk_planner, facts, &desc, plan, err);
    }
    const int64_t window = number("window", "0"), groups = number("groups", "1");
    if (window) { /* over images of m x m pixels and k channels */
        const clg_conv2d_desc desc = {
            .x = clg_tensor_dense(dtype, 4, (int64_t[]){batches, m, m, k}),
            .w = clg_tensor_dense(dtype, 4, (int64_t[]){n, window, window, k / groups}),
            .window = {.layout = CLG_NHWC, .pads_to_same = true, .groups = groups},
            .kernel = kernel};
        return clg_plan_create(&clg_conv2d_planner, facts, &desc, plan, err);
    }
    const clg_tensor_info a = matrices(dtype, batches, m, k, choice("a_transposed", 1));
    if (text("format", NULL)) {
        clg_qtensor w = {.info.format = format_named(text("format", "")),
                         .statistics = {(float)number("spread", "1"), (float)number("largest_scale", "1")}};
        if (choice("whole_scales", 1)) w.info.format = clg_one_level(&w.info.format);
        w.info.values = clg_tensor_dense(w.info.format.dtype, 2, (int64_t[]){k, n});
        const int packs = choice("packs", 2); /* 1 packs the weights, and 2 unpacks their codes */
        const clg_unpack_weights_desc packing = {{&w, CLG_PACKS_PLANES}, CLG_CODES};
        if (packs)
            return clg_plan_create(packs == 1 ? &clg_pack_weights_planner : &clg_unpack_weights_planner,
                                   facts, &packing, plan, err);
        static const float input_scales[1 << 12];
        if (choice("input_scale", 1) && k <= CLG_COUNT(input_scales)) w.info.transform.scales = input_scales;
        w.info.transform.rotation = (int)number("rotation", "0");
        clg_linear_desc desc = {.x = a, .w = &w, .kernel = kernel};
        const int64_t experts = number("experts", "0");
        if (experts) { /* of which each row takes two */
            w.info.values = clg_tensor_dense(w.info.format.dtype, 3, (int64_t[]){experts, k, n});
            w.info.format.axis++, w.info.transform.axis++;
            desc.experts = clg_tensor_dense(CLG_INT64, 3, (int64_t[]){batches, m, 2});
        }
        const int quantize_x = choice("quantize_x", 2); /* 1 for int8, and 2 for FP8 */
        if (quantize_x) desc.x_kind = CLG_QUANTIZE_X_BY_ROWS;
        desc.x_format = (clg_format){.dtype = quantize_x == 2 ? CLG_FLOAT8_E4M3FN : CLG_INT8, .scale = 1};
        if (text("x_format", NULL))
            desc.x_kind = CLG_QUANTIZE_X_BY_ROWS, desc.x_format = format_named(text("x_format", ""));
        return clg_plan_create(&clg_linear_planner, facts, &desc, plan, err);
    }
    clg_tensor_info b = matrices(dtype, batches, k, n, choice("b_transposed", 1));
    const clg_precision prepared_for =
        text("prepared_for", NULL) ? (clg_precision)choice("prepared_for", CLG_FAST) : precision;
    if (choice("prepared", 1)) clg_choose_prepared_layout(facts, dtype, prepared_for, &b.layout, err);
    if (text("matmul", NULL)) {
        const clg_matmul_desc desc = {
            .a = a, .b = b, .dtype = dtype_named(text("matmul", "")), .kernel = kernel};
        return clg_plan_create(&clg_matmul_planner, facts, &desc, plan, err);
    }
    if (clg_is_float(dtype)) {
        const clg_gemm_desc desc = {.a = a, .b = b, .alpha = 1, .precision = precision, .kernel = kernel};
        return clg_plan_create(&clg_gemm_planner, facts, &desc, plan, err);
    }
    clg_gemmlowp_desc desc = {
        .a = a,
        .b = b,
        .kernel = kernel,
        .output = {.kind = CLG_STAGE_REQUANTIZE, .dtype = CLG_INT8, .scale.value = 0.001}};
    if (choice("every_term", 1)) {
        desc.a_zero_point.value = desc.b_zero_point.value = 3;
        desc.bias = clg_tensor_dense(CLG_INT32, 1, &n);
        desc.output.rounding = CLG_ROUND_DOUBLE;
        desc.output.scale = (clg_values){
            .data = calloc((size_t)n, sizeof(float)), .dtype = CLG_FLOAT32, .rank = 1, .shape = &n};
    }
    const clg_status status = clg_plan_create(&clg_gemmlowp_planner, facts, &desc, plan, err);
    free((void *)desc.output.scale.data);
    return status;
}

static void write_program(const clg_dispatch *dispatch, const char *directory, int index)
{
    char path[4096], *source = clg_program_text(dispatch->source, dispatch->defines, dispatch->preamble);
    snprintf(path, sizeof path, "%s/%d.cl", directory, index);
    FILE *file = fopen(path, "w");
    if (!file || !source || fputs(source, file) < 0 || fclose(file) != 0) exit(2);
    free(source);
}

int main(int argc, char **argv)
{
    arguments = argv + (argc > 0);
    for (char **argument = arguments; *argument; argument++)
        for (int i = 0; !value_in(*argument, options[i]);)
            if (++i == CLG_COUNT(options)) refuse("option", *argument);
    if (choice("list", 1)) {
        for (int i = 0; i < clg_variant_count; i++) puts(clg_variants[i].name);
        return 0;
    }
    const clg_device_facts *recorded = devices;
    while (strcmp(recorded->info.name, text("device", "h100")) != 0)
        if (++recorded == devices + CLG_COUNT(devices)) refuse("device", text("device", ""));
    clg_device_facts facts = *recorded;
    facts.has_watchdog = choice("watchdog", 1);
    clg_plan *plan;
    clg_error err;
    if (make_plan(&facts, &plan, &err) != CLG_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    const clg_dispatch *last = &plan->dispatches[plan->dispatch_count - 1];
    const bool is_split = strcmp(last->source->entry, "finish_accumulators") == 0 ||
                          strcmp(last->source->entry, "multiply_mixed_input") == 0;
    printf("%s %zu %d\n", plan->summary.kernel.name, plan->summary.workspace_bytes,
           is_split ? last->launch.params.matmul.splits : 1);
    for (int i = 0; i < plan->dispatch_count; i++) {
        const clg_dispatch *dispatch = &plan->dispatches[i];
        printf("%s %lld %d %d %lld %lld\n", dispatch->source->entry, (long long)dispatch->launch.groups,
               dispatch->launch.group_size, dispatch->max_registers, (long long)dispatch->launch.most_groups,
               (long long)dispatch->launch.rough_ns);
        if (text("programs", NULL)) write_program(dispatch, text("programs", NULL), i);
    }
    clg_plan_destroy(plan);
    return 0;
}
