/* A NumPy allocator that keeps the memory of large results when they die. Faulting in fresh pages takes
 * longer than many products do. The arrays own their data like any other. The GIL guards the pool. */
#include "binding.h"

#define SMALLEST_BYTES ((size_t)256 << 10)
#define LIMIT_BYTES ((size_t)256 << 20)

/* Oldest first. */
static struct {
    void *data;
    size_t bytes;
} blocks[8];
static int block_count;
static size_t pooled_bytes;
static PyObject *handler_capsule;
static PyDataMem_Handler handler = {.name = "clgemm_results", .version = 1};
static PyDataMemAllocator numpy_allocator;

static void *take_block(int slot)
{
    void *data = blocks[slot].data;
    pooled_bytes -= blocks[slot].bytes;
    memmove(&blocks[slot], &blocks[slot + 1], (size_t)(--block_count - slot) * sizeof blocks[0]);
    return data;
}

static void free_oldest(void)
{
    const size_t bytes = blocks[0].bytes;
    numpy_allocator.free(numpy_allocator.ctx, take_block(0), bytes);
}

static void *pooled_malloc(void *context, size_t bytes)
{
    for (int slot = block_count - 1; slot >= 0; slot--)
        if (blocks[slot].bytes == bytes) return take_block(slot);
    return numpy_allocator.malloc(context, bytes);
}

static void pooled_free(void *context, void *data, size_t bytes)
{
    if (bytes < SMALLEST_BYTES || bytes > LIMIT_BYTES) {
        numpy_allocator.free(context, data, bytes);
        return;
    }
    while (block_count == COUNT(blocks) || pooled_bytes + bytes > LIMIT_BYTES) free_oldest();
    blocks[block_count].data = data;
    blocks[block_count++].bytes = bytes;
    pooled_bytes += bytes;
}

void empty_host_pool(void)
{
    while (block_count > 0) free_oldest();
}

PyArrayObject *new_result_array(const clg_tensor_info *info)
{
    if (clg_tensor_extent_bytes(info) < SMALLEST_BYTES) return new_host_array(info);
    PyObject *previous = PyDataMem_SetHandler(handler_capsule);
    if (!previous) return NULL;
    PyArrayObject *array = new_host_array(info);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(PyDataMem_SetHandler(previous));
    PyErr_Restore(type, value, traceback);
    Py_DECREF(previous);
    return array;
}

int add_host_pool(PyObject *Py_UNUSED(module))
{
    const PyDataMem_Handler *numpy_handler = PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler");
    if (!numpy_handler) return -1;
    handler.allocator = numpy_allocator = numpy_handler->allocator;
    handler.allocator.malloc = pooled_malloc;
    handler.allocator.free = pooled_free;
    handler_capsule = PyCapsule_New(&handler, "mem_handler", NULL);
    return handler_capsule ? 0 : -1;
}
