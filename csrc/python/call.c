/* Running a call: choosing the device, making the results, and moving the data. */
#include "call.h"

static const char *name_of(const call *self, int array)
{
    return self->request.operation->array_names[array];
}

/* Resident arguments choose the device, and `device=` must agree with them. */
static int choose_device(call *self)
{
    Device *device = is_given(self->device_argument) ? open_device(self->device_argument) : NULL;
    if (PyErr_Occurred()) return -1;
    const char *operation = self->request.operation->name, *chooser = NULL;
    DeviceArray *residents[ARRAYS];
    for (int i = 0; i < ARRAYS; i++) {
        const DeviceArray *array = residents[i] = self->arrays[i].resident;
        Device *own = array ? array->device : i == INPUT_B ? self->weights_device : NULL;
        if (!own) continue;
        if (chooser && device != own)
            return fail(PyExc_ValueError,
                        "%s: %s is on %R and %s is on %R; move them to one device with to_device()",
                        operation, chooser, device, name_of(self, i), own);
        if (device && device != own)
            return fail(PyExc_ValueError,
                        "%s: %s is on %R, but the call runs on %R; move it with to_device()", operation,
                        name_of(self, i), own, device);
        device = own, chooser = name_of(self, i);
    }
    self->request.device = device ? device : open_device(NULL);
    Py_XSETREF(self->held_device, hold_device(self->request.device));
    return self->request.device ? choose_stream(self->request.device, residents, ARRAYS) : -1;
}

/* Leaves out the struct's trailing padding, so that requests can be compared as bytes. */
static void describe_arrays(const call *self, int first, int end, request *target)
{
    for (int i = first; i < end; i++)
        if (is_described(self->request.operation, i))
            memcpy(tensor_in(target, i), &self->arrays[i].info,
                   offsetof(clg_tensor_info, layout) + sizeof(clg_layout));
}

void describe_outs(const call *self, request *target) { describe_arrays(self, OUT, ARRAYS, target); }

/* Whether the kernel can write an `out` itself. Otherwise it writes a dense result, which is then copied. */
static bool can_write_in_place(const call *self, int array)
{
    const operand *out = &self->arrays[array];
    if (out->host && !PyArray_ISONESEGMENT(out->host)) return false;
    for (int i = 0; i < array; i++)
        if (operands_overlap(out, &self->arrays[i])) return false;
    return true;
}

static int open_argument(call *self, int array)
{
    PyObject *argument = self->arguments[array];
    const char *operation = self->request.operation->name, *name = name_of(self, array);
    operand *opened = &self->arrays[array];
    const bool is_optional = array >= INPUT_C;
    if (!argument || (is_optional && argument == Py_None)) return 0;
    opened->is_out = array >= OUT;
    if (open_operand(opened, argument, operation, name) < 0) return -1;
    if (array < OUT) return 0;
    if (opened->info.layout.kind != CLG_PLAIN) return refuse_as_out(argument, operation, name);
    const int is_refused = opened->host       ? !PyArray_ISWRITEABLE(opened->host)
                           : opened->resident ? is_read_only(opened->resident)
                                              : 0;
    if (is_refused <= 0) return is_refused;
    return fail(PyExc_ValueError, "%s: %s is read-only%s", operation, name,
                PyArray_Check(argument) ? "" : ", requires gradients, or is a lazy view");
}

int describe_call(call *self)
{
    const operation *operation = self->request.operation;
    for (int i = 0; i < ARRAYS; i++)
        if (open_argument(self, i) < 0) return -1;
    if (!self->needs_no_device && choose_device(self) < 0) return -1;
    for (int i = 0; i < ARRAYS; i++) fit_operand(&self->arrays[i], self->request.device);
    if (operation->adjust && operation->adjust(self) < 0) return -1;
    for (int i = OUT; i < ARRAYS; i++)
        if (is_present(&self->arrays[i]) && !can_write_in_place(self, i))
            convert_operand(&self->arrays[i], self->arrays[i].info.dtype);
    describe_arrays(self, INPUT_A, INPUTS, &self->request);
    return 0;
}

static int check_has_data(const call *self)
{
    for (int i = 0; i < ARRAYS; i++)
        if (is_present(&self->arrays[i]) && !self->arrays[i].host && !self->arrays[i].resident)
            return fail(PyExc_TypeError, "%s: %s is a TensorInfo, which holds no data",
                        self->request.operation->name, name_of(self, i));
    return 0;
}

static const clg_tensor_info *result_info(const Operator *op, int array)
{
    const clg_summary *summary = clg_operator_summary(op->op);
    return array == OUT ? &summary->dst : &summary->indices;
}

static Operator *choose_operator(call *self, Operator *preferred)
{
    bool fits = preferred && same_request(&self->request, &preferred->request);
    for (int i = OUT; fits && i < ARRAYS; i++)
        fits = !is_present(&self->arrays[i]) || same_tensor(&self->arrays[i].info, result_info(preferred, i));
    if (fits) return (Operator *)Py_NewRef(preferred);
    describe_outs(self, &self->request);
    return cached_operator(self);
}

/* The workspace was sized for `preferred`. Arrays with other strides may need more, and then use the pool. */
static int choose_workspace(const call *self, const Operator *preferred, const Operator *chosen,
                            clg_span *span)
{
    const DeviceArray *workspace = (const DeviceArray *)self->workspace_argument;
    const char *name = self->request.operation->name;
    if (!is_given(self->workspace_argument)) return 0;
    if (!Py_IS_TYPE(self->workspace_argument, device_array_type) || workspace->info.dtype != CLG_UINT8)
        return fail(PyExc_TypeError,
                    "%s: workspace must be a uint8 DeviceArray, as from empty(op.workspace_bytes, 'uint8')",
                    name);
    if (workspace->device != self->request.device)
        return fail(PyExc_ValueError, "%s: workspace is on %R, but the call runs on %R", name,
                    workspace->device, self->request.device);
    if (!is_compact(workspace)) return fail(PyExc_ValueError, "%s: workspace has gaps or is reversed", name);
    const size_t bytes = workspace->span.size_bytes;
    const size_t promised = clg_operator_summary(preferred->op)->workspace_bytes;
    if (bytes < promised)
        return fail(PyExc_ValueError, "%s: workspace has %zu bytes, but needs %zu", name, bytes, promised);
    const bool is_aligned = workspace->span.offset_bytes % CLG_SPAN_ALIGNMENT == 0;
    if (is_aligned && bytes >= clg_operator_summary(chosen->op)->workspace_bytes) *span = workspace->span;
    return 0;
}

static int check_workspace_size(const call *self, const Operator *chosen)
{
    const operation *operation = self->request.operation;
    const size_t bytes = clg_operator_summary(chosen->op)->workspace_bytes;
    if (!operation->most_workspace_bytes || bytes <= operation->most_workspace_bytes(self)) return 0;
    return fail(PyExc_MemoryError, "%s: the whole call needs %zu bytes of scratch memory", operation->name,
                bytes);
}

/* Unless an `out` decides. */
static bool result_is_resident(const call *self)
{
    if (self->returns_to_host) return false;
    const operand *a = &self->arrays[INPUT_A];
    return self->stays_resident || (a->resident && a->info.layout.kind == CLG_PLAIN);
}

/* A call that reads or writes a host array waits for the device, and so can be interrupted. */
static bool has_to_wait(const call *self)
{
    for (int i = 0; i < ARRAYS; i++)
        if (self->arrays[i].host) return true;
    return !is_present(&self->arrays[OUT]) && !result_is_resident(self);
}

/* What the kernel writes for result `array`: the `out` itself, or a new array of its kind. */
static int make_result(const call *self, const Operator *op, int array, operand *result)
{
    const operand *out = &self->arrays[array];
    if (!name_of(self, array)) return 0;
    result->info = *result_info(op, array);
    if (is_present(out) && !out->needs_copy) {
        result->host = (PyArrayObject *)Py_XNewRef((PyObject *)out->host);
        result->resident = (DeviceArray *)Py_XNewRef((PyObject *)out->resident);
    } else if (is_present(out) ? out->resident != NULL : result_is_resident(self)) {
        result->resident = new_device_array(self->request.device, &result->info);
    } else {
        result->host = new_result_array(&result->info);
    }
    return result->host || result->resident ? 0 : -1;
}

clg_status execute(const Device *device, operand inputs[INPUTS], operand results[RESULTS], device_work *work,
                   const void *opaque, clg_error *err)
{
    operand *operands[ARRAYS];
    for (int i = 0; i < ARRAYS; i++) operands[i] = i < INPUTS ? &inputs[i] : &results[i - INPUTS];
    clg_span spans[ARRAYS] = {0};
    clg_status status = CLG_OK;
    bool is_lending = false;
    for (int i = 0; i < COUNT(operands) && status == CLG_OK; i++) {
        status = place_operand(operands[i], device, i >= INPUTS, &spans[i], err);
        is_lending |= operands[i]->is_borrowed;
    }
    if (status == CLG_OK) status = work(opaque, spans, err);
    for (int i = 0; i < RESULTS && status == CLG_OK; i++) status = fetch_operand(&results[i], device, err);
    if (status != CLG_OK)
        clg_context_finish(device->ctx, NULL);
    else if (is_lending && !results[0].host)
        status = clg_context_finish(device->ctx, err);
    for (int i = 0; i < COUNT(operands); i++)
        if (operands[i]->host) unplace_operand(operands[i], device);
    return status;
}

typedef struct {
    const call *call;
    const clg_operator *op;
    clg_span workspace;
} operator_run;

static clg_status run_operator(const void *opaque, const clg_span spans[ARRAYS], clg_error *err)
{
    const operator_run *run = opaque;
    clg_run_args args = {.a = spans[INPUT_A],
                         .b = spans[INPUT_B],
                         .c = spans[INPUT_C],
                         .dst = spans[OUT],
                         .indices = spans[OUT_INDICES],
                         .workspace = run->workspace,
                         .experts = spans[INPUT_EXPERTS]};
    const clg_parameters parameters = parameters_in(spans);
    if (has_to_wait(run->call)) args.interrupt = on_signal;
    return clg_operator_run_with(run->op, &args, &parameters, err);
}

static PyObject *deliver_result(const call *self, int array, const operand *result)
{
    const operand *out = &self->arrays[array];
    PyObject *written = result->host ? (PyObject *)result->host : (PyObject *)result->resident;
    /* As from numpy.matmul, a result without dimensions is a scalar. */
    if (!is_present(out))
        return result->host ? PyArray_Return((PyArrayObject *)Py_NewRef(written)) : Py_NewRef(written);
    if (out->needs_copy && out->resident) {
        PyObject *copy = copy_view(result->resident, out->resident);
        if (copy) Py_SETREF(copy, Py_NewRef(self->arguments[array]));
        return copy;
    }
    if (out->needs_copy && PyArray_CopyInto(out->host, result->host) < 0) return NULL;
    return Py_NewRef(self->arguments[array]);
}

static PyObject *deliver(const call *self, const operand results[RESULTS])
{
    PyObject *first = deliver_result(self, OUT, &results[0]);
    if (!first || !name_of(self, OUT_INDICES)) return first;
    PyObject *indices = deliver_result(self, OUT_INDICES, &results[1]);
    PyObject *pair = indices ? new_topk_result(first, indices) : NULL;
    Py_DECREF(first);
    Py_XDECREF(indices);
    return pair;
}

PyObject *run_call(call *self, Operator *preferred)
{
    int status = check_has_data(self);
    /* Even building a program may block until the queue is empty. */
    if (status == 0 && has_to_wait(self)) status = await_long_work(self->request.device);
    Operator *chosen = status < 0 ? NULL : choose_operator(self, preferred);
    while (chosen && copy_misaligned_views(self, chosen)) {
        describe_arrays(self, INPUT_A, INPUTS, &self->request);
        Py_SETREF(chosen, choose_operator(self, preferred));
    }
    if (!chosen) return NULL;
    if (self->skips_c) close_operand(&self->arrays[INPUT_C]);
    operand results[RESULTS] = {0};
    operator_run run = {.call = self, .op = chosen->op};
    const char *warning = clg_operator_warning(chosen->op);
    if (warning) status = PyErr_WarnEx(PyExc_RuntimeWarning, warning, 2);
    if (status == 0) status = check_workspace_size(self, chosen);
    if (status == 0 && preferred) status = choose_workspace(self, preferred, chosen, &run.workspace);
    for (int i = 0; i < INPUTS && status == 0; i++) status = copy_operand(&self->arrays[i]);
    for (int i = 0; i < RESULTS && status == 0; i++) status = make_result(self, chosen, OUT + i, &results[i]);
    if (status == 0) status = tell_links(self, BEFORE_USE);
    if (status == 0)
        WITHOUT_GIL(status, execute(self->request.device, self->arrays, results, run_operator, &run, &err));
    if (status == 0) status = tell_links(self, AFTER_USE);
    PyObject *answer = status == 0 ? deliver(self, results) : NULL;
    for (int i = 0; i < RESULTS; i++) close_operand(&results[i]);
    Py_DECREF(chosen);
    return answer;
}

void close_call(call *self)
{
    for (int i = 0; i < ARRAYS; i++) close_operand(&self->arrays[i]);
    Py_CLEAR(self->owners);
    Py_CLEAR(self->held_device);
}

/* Hands the call, and the MemoryError that is set, to clgemm._pieces. */
static PyObject *retry_in_pieces(const request *failed, PyObject *args, PyObject *kwargs)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    PyObject *module = PyImport_ImportModule("clgemm._pieces");
    PyObject *answer = module ? PyObject_CallMethod(module, "retry", "sOOOO", failed->operation->name, args,
                                                    kwargs ? kwargs : Py_None, error, failed->device)
                              : NULL;
    Py_XDECREF(module);
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    return answer;
}

PyObject *call_operation(const operation *operation, PyObject *args, PyObject *kwargs)
{
    call self;
    memset(&self, 0, sizeof self);
    self.request.operation = operation;
    const bool is_valid = operation->parse(&self, args, kwargs) == 0 && describe_call(&self) == 0;
    PyObject *answer = is_valid ? run_call(&self, NULL) : NULL;
    Device *device = hold_device(self.held_device);
    close_call(&self);
    if (!answer && is_valid && operation->goes_in_pieces && PyErr_ExceptionMatches(PyExc_MemoryError))
        answer = retry_in_pieces(&self.request, args, kwargs);
    if (answer && operation->finish) Py_SETREF(answer, operation->finish(&self, answer));
    Py_XDECREF(device);
    return answer;
}
