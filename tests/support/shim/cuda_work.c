/* The stand-in's memory and modules, and the running of its work. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "cuda.h"

/* As a float of any width, this is a NaN. */
enum { POISON = 0xFF, ALIGNMENT = 256 };
enum { CL_PROGRAM_CONTEXT = 0x1161, CL_KERNEL_NUM_ARGS = 0x1191 };

const char *current_call;
work *foreign_copies;
clg_opencl cl;
static cl_int (*retain_program)(cl_program);
static cl_int (*ask_kernel)(cl_kernel, cl_uint, size_t, void *, size_t *);
static resource *memories;

int report(int code, const char *fault)
{
    static char text[256];
    snprintf(text, sizeof text, "%s %s", current_call, fault);
    shim.misused_call = text;
    return code;
}

static void must(cl_int code)
{
    if (code == CL_SUCCESS) return;
    fprintf(stderr, "OpenCL gave the stand-in for libcuda error %d in %s\n", code, current_call);
    abort();
}

cl_device_id open_opencl(void)
{
    static cl_device_id device;
    if (device) return device;
    void *loader = dlopen("libOpenCL.so.1", RTLD_NOW);
#define FIND(name, ...) cl.name = dlsym(loader, #name);
    CLG_CL_FUNCTIONS(FIND)
    retain_program = dlsym(loader, "clRetainProgram"), ask_kernel = dlsym(loader, "clGetKernelInfo");
    cl_platform_id platform;
    must(cl.clGetPlatformIDs(1, &platform, NULL));
    must(cl.clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU, 1, &device, NULL));
    return device;
}

resource *memory_at(const void *address)
{
    resource *memory = memories;
    while (memory && (uintptr_t)address - (uintptr_t)memory->start >= memory->bytes) memory = memory->next;
    return memory;
}

int allocate(void **start, size_t bytes, bool is_pinned)
{
    if (!bytes) return report(INVALID_VALUE, "was asked for no bytes");
    if (!is_pinned && (int64_t)bytes > shim.cuda_memory_bytes - shim.live_buffer_bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (posix_memalign(start, ALIGNMENT, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    if (!is_pinned) memset(*start, POISON, bytes), shim.live_buffer_bytes += (int64_t)bytes;
    resource *memory = malloc(sizeof *memory);
    *memory = (resource){memories, .start = *start, .bytes = bytes, .is_pinned = is_pinned};
    memories = memory;
    shim.live_objects++;
    return CUDA_SUCCESS;
}

int deallocate(const void *start)
{
    resource **link = &memories;
    while (*link && (*link)->start != start) link = &(*link)->next;
    resource *memory = *link;
    if (!memory) return report(INVALID_VALUE, "got memory that is not alive");
    for (work *copy = foreign_copies; copy && memory->uses; copy = copy->next)
        if (copy->used[0] == memory || copy->used[1] == memory) run(copy);
    *link = memory->next;
    shim.live_objects--, shim.waits++;
    if (!memory->is_pinned)
        memset(memory->start, POISON, memory->bytes), shim.live_buffer_bytes -= (int64_t)memory->bytes;
    if (memory->uses) return report(CUDA_SUCCESS, "freed memory that queued work or a graph uses");
    free(memory->start);
    return CUDA_SUCCESS;
}

/* The register is one that the library must replace. */
void shim_write_ptx(void *program, char *ptx)
{
    must(retain_program(program));
    snprintf(ptx, SHIM_PTX_BYTES, "// %p\n.address_size 64\nmov.b32 %%r1, %%envreg3;\n", program);
}

static cl_context context_of(const resource *module)
{
    cl_context context;
    must(cl.clGetProgramInfo(module->program, CL_PROGRAM_CONTEXT, sizeof context, &context, NULL));
    return context;
}

int load_module(resource **module, const char *ptx)
{
    void *program;
    if (sscanf(ptx, "// %p", &program) != 1 || strstr(ptx, "%envreg"))
        return report(INVALID_VALUE, "got PTX that is not CUDA's");
    cl_int code;
    *module = calloc(1, sizeof **module);
    (*module)->program = program;
    (*module)->queue = cl.clCreateCommandQueue(context_of(*module), open_opencl(), 0, &code);
    must(code);
    shim.live_objects++;
    return CUDA_SUCCESS;
}

int unload_module(resource *module)
{
    if (!module->program) return report(INVALID_HANDLE, "got a module that is not alive");
    if (module->uses) return report(CUDA_SUCCESS, "unloaded a module that queued work or a graph uses");
    if (module->kernel) cl.clReleaseKernel(module->kernel);
    cl.clReleaseCommandQueue(module->queue);
    cl.clReleaseProgram(module->program);
    *module = (resource){0};
    shim.live_objects--;
    return CUDA_SUCCESS;
}

/* Every kernel takes buffers, and then one struct that lies in a clg_params. */
int describe_launch(work *launch, resource *module, size_t groups, size_t group_size, void **arguments)
{
    if (!module->kernel) return report(INVALID_HANDLE, "got a function that is not alive");
    kernel_launch given = {module, groups * group_size, group_size};
    must(ask_kernel(module->kernel, CL_KERNEL_NUM_ARGS, sizeof(cl_uint), &given.buffer_count, NULL));
    given.params = *(clg_params *)arguments[--given.buffer_count];
    launch->used[MATMUL_BUFFERS] = module;
    for (cl_uint i = 0; i < given.buffer_count; i++) {
        given.addresses[i] = (char *)*(cu_address *)arguments[i];
        launch->used[i] = memory_at(given.addresses[i]);
        if (given.addresses[i] && !launch->used[i])
            return report(INVALID_VALUE, "got memory that is not alive");
    }
    launch->launch = memcpy(malloc(sizeof given), &given, sizeof given);
    return CUDA_SUCCESS;
}

static void run_kernel(const kernel_launch *launch, resource *const *memory)
{
    const resource *module = launch->module;
    cl_mem buffers[MATMUL_BUFFERS] = {0};
    for (cl_uint i = 0; i < launch->buffer_count; i++) {
        cl_int code = CL_SUCCESS;
        if (memory[i])
            buffers[i] =
                cl.clCreateBuffer(context_of(module), CL_MEM_USE_HOST_PTR,
                                  (size_t)(memory[i]->start + memory[i]->bytes - launch->addresses[i]),
                                  launch->addresses[i], &code);
        must(code);
        must(cl.clSetKernelArg(module->kernel, i, sizeof(cl_mem), &buffers[i]));
    }
    /* OpenCL does not tell an argument's size, but a runtime that minds refuses a wrong one. */
    size_t bytes = sizeof launch->params;
    while (bytes && cl.clSetKernelArg(module->kernel, launch->buffer_count, bytes, &launch->params)) bytes--;
    must(cl.clEnqueueNDRangeKernel(module->queue, module->kernel, 1, NULL, &launch->items,
                                   &launch->group_size, 0, NULL, NULL));
    must(cl.clFinish(module->queue));
    for (cl_uint i = 0; i < launch->buffer_count; i++)
        if (buffers[i]) cl.clReleaseMemObject(buffers[i]);
}

static void count_uses(const work *of, int change)
{
    for (int i = 0; i < CLG_COUNT(of->used); i++)
        if (of->used[i]) of->used[i]->uses += change;
}

work *submit(cu_stream stream, work given)
{
    work *added = memcpy(malloc(sizeof given), &given, sizeof given);
    count_uses(added, 1);
    if (!stream->capture) {
        added->follows[0] = stream->last;
        return stream->last = added;
    }
    work **end = &stream->capture->nodes;
    while (*end) end = &(*end)->next;
    return *end = added;
}

static void perform(const work *step)
{
    if (step->launch) run_kernel(step->launch, step->used);
    if (step->from) memmove(step->to, step->from, step->bytes);
    if (step->to && !step->from) memset(step->to, step->value, step->bytes);
    for (const work *node = step->replayed ? step->replayed->nodes : NULL; node; node = node->next)
        perform(node);
}

static void retire(work *step)
{
    step->is_done = true;
    count_uses(step, -1);
    free(step->launch), free(step->staged);
    if (step->replayed) release_graph(step->replayed);
}

void run(work *last)
{
    if (!last || last->is_done) return;
    run(last->follows[0]), run(last->follows[1]);
    perform(last);
    retire(last);
}

void release_graph(cu_graph graph)
{
    if (--graph->references) return;
    for (work *node = graph->nodes; node; node = node->next) retire(node);
    for (cu_user_object object = graph->objects; object; object = object->next)
        object->destroy(object->owner), shim.live_objects--;
}
