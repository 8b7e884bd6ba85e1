#include "operand.h"

static int open_host(operand *self, PyObject *object, const char *operation, const char *name)
{
    PyArrayObject *array = self->host = as_host_array(object, operation, name);
    if (!array) return -1;
    clg_tensor_info *info = &self->info;
    info->dtype = dtype_from_numpy(PyArray_DESCR(array));
    const bool is_foreign = info->dtype == CLG_NO_DTYPE;
    if (is_foreign && !self->takes_any_dtype)
        return fail(PyExc_TypeError, "%s: %s (a %s) has dtype %S, which clgemm does not support", operation,
                    name, type_name(object).text, PyArray_DESCR(array));
    if (PyArray_NDIM(array) > CLG_MAX_RANK)
        return fail(PyExc_ValueError, "%s: %s has %d dimensions, but the most is %d", operation, name,
                    PyArray_NDIM(array), CLG_MAX_RANK);
    info->rank = PyArray_NDIM(array);
    for (int d = 0; d < info->rank; d++)
        info->shape[d] = PyArray_DIM(array, d), info->strides_bytes[d] = PyArray_STRIDE(array, d);
    if (is_foreign) convert_operand(self, CLG_UINT8);
    self->needs_copy = is_foreign || !PyArray_ISNOTSWAPPED(array) ||
                       (uintptr_t)PyArray_DATA(array) % (uintptr_t)PyArray_ITEMSIZE(array);
    return 0;
}

int refuse_as_out(PyObject *object, const char *operation, const char *name)
{
    return fail(PyExc_TypeError,
                "%s: %s must be a NumPy array or a DeviceArray, or another library's array, not %s",
                operation, name, type_name(object).text);
}

int open_operand(operand *self, PyObject *object, const char *operation, const char *name)
{
    if (PyArray_Check(object)) return open_host(self, object, operation, name);
    PyObject *tensor = Py_IS_TYPE(object, device_array_type)
                           ? Py_NewRef(object)
                           : adopt_torch_tensor(object, operation, name, self->is_out);
    if (!tensor && !PyErr_Occurred()) tensor = private_attribute(object, "_clgemm_tensor");
    const bool is_ours = tensor && !PyArray_Check(tensor);
    if (!tensor && !PyErr_Occurred()) tensor = (self->is_out ? adopt_out : adopt)(object, operation, name);
    if (!tensor) return -1;
    if (self->is_out && !is_ours && !PyArray_Check(tensor) && !Py_IS_TYPE(tensor, device_array_type)) {
        Py_DECREF(tensor);
        return refuse_as_out(object, operation, name);
    }
    if (Py_IS_TYPE(tensor, device_array_type)) {
        self->resident = (DeviceArray *)tensor;
        self->info = self->resident->info;
        self->needs_copy = self->resident->reversed_axes != 0;
        return 0;
    }
    const int status =
        is_ours ? parse_description(tensor, &self->info) : open_host(self, tensor, operation, name);
    Py_DECREF(tensor);
    return status;
}

void convert_operand(operand *self, clg_dtype dtype)
{
    self->info = clg_tensor_dense(dtype, self->info.rank, self->info.shape);
    self->needs_copy = true;
}

void make_operand_dense(operand *self)
{
    const clg_tensor_info dense = clg_tensor_dense(self->info.dtype, self->info.rank, self->info.shape);
    if (self->needs_copy || !same_tensor(&self->info, &dense)) convert_operand(self, dense.dtype);
}

void narrow_float64(operand *self, const Device *device)
{
    if (!self->resident && self->info.dtype == CLG_FLOAT64 && device && !device->info.has_float64)
        convert_operand(self, CLG_FLOAT32);
}

void fit_operand(operand *self, const Device *device)
{
    clg_tensor_info *info = &self->info;
    if (!is_present(self) || info->layout.kind != CLG_PLAIN) return;
    const clg_tensor_info dense = clg_tensor_dense(info->dtype, info->rank, info->shape);
    /* NumPy leaves any stride on a dimension of one element. Equal arrays should look equal. */
    for (int d = 0; d < info->rank; d++)
        if (info->shape[d] <= 1) info->strides_bytes[d] = dense.strides_bytes[d];
    if (self->resident && !self->needs_copy) return;
    /* Gaps cost nothing where memory is shared, but elsewhere they would be sent too. */
    const size_t most_bytes = device && device->info.shares_host_memory ? device->info.max_buffer_bytes
                                                                        : clg_tensor_extent_bytes(&dense);
    if (self->needs_copy || clg_tensor_check(info, "", NULL) != CLG_OK ||
        clg_tensor_extent_bytes(info) > most_bytes)
        convert_operand(self, info->dtype);
}

int copy_operand(operand *self)
{
    if (self->resident && self->needs_copy) {
        Py_SETREF(self->resident, (DeviceArray *)copy_view(self->resident, NULL));
        self->needs_copy = false;
        return self->resident ? 0 : -1;
    }
    if (!self->host || !self->needs_copy) return 0;
    PyArrayObject *copy = new_host_array(&self->info);
    if (copy && PyArray_CopyInto(copy, self->host) < 0) Py_CLEAR(copy);
    Py_SETREF(self->host, copy);
    self->needs_copy = false;
    return copy ? 0 : -1;
}

bool operands_overlap(const operand *a, const operand *b)
{
    if (a->resident && b->resident) return views_overlap(a->resident, b->resident);
    if (!a->host || !b->host || a->needs_copy || b->needs_copy) return false;
    const uintptr_t a_first = (uintptr_t)PyArray_DATA(a->host), b_first = (uintptr_t)PyArray_DATA(b->host);
    return a_first < b_first + clg_tensor_extent_bytes(&b->info) &&
           b_first < a_first + clg_tensor_extent_bytes(&a->info);
}

clg_status place_operand(operand *self, const Device *device, bool is_result, clg_span *span, clg_error *err)
{
    if (self->resident) *span = self->resident->span;
    if (!self->host) return CLG_OK;
    void *data = PyArray_DATA(self->host);
    const size_t bytes = clg_tensor_extent_bytes(&self->info);
    self->is_borrowed = device->info.shares_host_memory;
    const clg_status status = self->is_borrowed
                                  ? clg_buffer_borrow(device->ctx, data, bytes, is_result, &self->span, err)
                                  : clg_buffer_alloc(device->ctx, bytes, &self->span, err);
    *span = self->span;
    if (status != CLG_OK || self->is_borrowed || is_result) return status;
    return clg_buffer_write(device->ctx, self->span, data, err);
}

clg_status fetch_operand(const operand *self, const Device *device, clg_error *err)
{
    return self->host ? clg_buffer_read(device->ctx, self->span, PyArray_DATA(self->host), err) : CLG_OK;
}

void unplace_operand(operand *self, const Device *device)
{
    (self->is_borrowed ? clg_buffer_return : clg_buffer_free)(device->ctx, self->span);
    self->span = (clg_span){0};
}

void close_operand(operand *self)
{
    Py_CLEAR(self->host);
    Py_CLEAR(self->resident);
}
