/* Views of a DeviceArray's memory, and the copies of those that a kernel cannot use as they lie. */
#include "call.h"

DEFINE_LIFE_CYCLE(flip)

static bool is_reversed(const DeviceArray *array, int axis) { return array->reversed_axes >> axis & 1; }

clg_tensor_info signed_info(const DeviceArray *array)
{
    clg_tensor_info info = array->info;
    for (int d = 0; d < info.rank; d++)
        if (is_reversed(array, d)) info.strides_bytes[d] *= -1;
    return info;
}

/* From the lowest byte of an array to its first element. */
static int64_t lead_bytes(const DeviceArray *array)
{
    int64_t bytes = 0;
    for (int d = 0; d < array->info.rank; d++)
        if (is_reversed(array, d)) bytes += (array->info.shape[d] - 1) * array->info.strides_bytes[d];
    return bytes;
}

int64_t first_element_bytes(const DeviceArray *array)
{
    return (int64_t)array->span.offset_bytes + lead_bytes(array);
}

static int place_view(DeviceArray *view, clg_span whole, int64_t first_bytes)
{
    clg_tensor_info *info = &view->info;
    for (int d = 0; d < info->rank; d++) {
        if (info->strides_bytes[d] >= 0 || info->strides_bytes[d] == INT64_MIN) continue;
        info->strides_bytes[d] *= -1;
        view->reversed_axes |= (uint32_t)(info->shape[d] > 1) << d;
    }
    clg_error err;
    if (check(clg_tensor_check(info, "the view", &err), &err) < 0) return -1;
    const size_t bytes = clg_tensor_extent_bytes(info);
    if (bytes == 0) {
        if (info->layout.kind == CLG_PLAIN) *info = clg_tensor_dense(info->dtype, info->rank, info->shape);
        view->reversed_axes = 0;
        return 0;
    }
    const int64_t lead = lead_bytes(view);
    if (first_bytes - lead < (int64_t)whole.offset_bytes ||
        (size_t)(first_bytes - lead) + bytes > whole.offset_bytes + whole.size_bytes)
        return fail(PyExc_ValueError, "the view reaches outside its buffer of %zu bytes", whole.size_bytes);
    view->span = (clg_span){whole.mem, (size_t)(first_bytes - lead), bytes};
    return 0;
}

PyObject *new_view(DeviceArray *of, const clg_tensor_info *info, int64_t first_bytes)
{
    DeviceArray *self = (DeviceArray *)PyType_GenericAlloc(device_array_type, 0);
    if (!self) return NULL;
    self->device = hold_device(of->device);
    self->owner = (DeviceArray *)Py_NewRef((PyObject *)owner_of(of));
    self->info = *info;
    if (place_view(self, self->owner->span, first_bytes) < 0) Py_CLEAR(self);
    return (PyObject *)self;
}

DeviceArray *view_device_memory(Device *device, const clg_tensor_info *info, clg_span whole,
                                int64_t first_bytes, PyObject *lender)
{
    DeviceArray *self = (DeviceArray *)PyType_GenericAlloc(device_array_type, 0);
    if (!self) return NULL;
    self->device = hold_device(device);
    self->lender = Py_NewRef(lender);
    self->info = *info;
    if (place_view(self, whole, first_bytes) < 0) Py_CLEAR(self);
    return self;
}

/* On CUDA, a buffer of ours can come back as another library's array. */
static clg_span comparable_span(const DeviceArray *array)
{
    const clg_span span = array->span;
    return array->device->is_cuda ? (clg_span){NULL, clg_cuda_address(span), span.size_bytes} : span;
}

void *memory_of(const DeviceArray *array, int64_t *first_bytes)
{
    const clg_span span = comparable_span(array);
    *first_bytes = (int64_t)span.offset_bytes + lead_bytes(array);
    return span.mem;
}

bool views_overlap(const DeviceArray *first, const DeviceArray *second)
{
    const clg_span a = comparable_span(first), b = comparable_span(second);
    return a.mem == b.mem && a.offset_bytes < b.offset_bytes + b.size_bytes &&
           b.offset_bytes < a.offset_bytes + a.size_bytes;
}

static int parse_flip(call *self, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    return PyArg_ParseTuple(args, "OIO", &self->arguments[INPUT_A], &self->request.desc.flip.axes,
                            &self->arguments[OUT])
               ? 0
               : -1;
}

static const operation flip_operation = OPERATION(flip, .array_names = {"the array", [OUT] = "out"},
                                                  .array_offsets = {AT(flip, src), [OUT] = AT(flip, dst)});

/* The same memory with no axis reversed. */
static PyObject *forwards(DeviceArray *array)
{
    return array ? new_view(array, &array->info, (int64_t)array->span.offset_bytes) : Py_NewRef(Py_None);
}

PyObject *copy_view(DeviceArray *src, DeviceArray *out)
{
    const uint32_t axes = src->reversed_axes ^ (out ? out->reversed_axes : 0);
    PyObject *from = forwards(src), *to = from ? forwards(out) : NULL;
    PyObject *args = to ? Py_BuildValue("(OIO)", from, axes, to) : NULL;
    PyObject *copy = args ? call_operation(&flip_operation, args, NULL) : NULL;
    Py_XDECREF(args);
    Py_XDECREF(to);
    Py_XDECREF(from);
    return copy;
}

bool copy_misaligned_views(call *self, const Operator *op)
{
    const clg_alignments needed = clg_operator_alignments(op->op);
    const size_t alignments[ARRAYS] = {needed.a, needed.b, needed.c, [OUT] = needed.dst};
    bool has_any = false;
    for (int i = 0; i < ARRAYS; i++) {
        operand *array = &self->arrays[i];
        if (!array->resident || array->needs_copy || !alignments[i] ||
            array->resident->span.offset_bytes % alignments[i] == 0)
            continue;
        convert_operand(array, array->info.dtype);
        has_any = true;
    }
    return has_any;
}
