/* What the files of the extension share. It sees only the library's public headers.
 *
 * As in CPython, a function that returns int gives 0 or, with an exception set, -1. */
#ifndef CLGEMM_BINDING_H
#define CLGEMM_BINDING_H

#include "stable_abi.h"

#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL clgemm_numpy_api
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "clgemm/clgemm.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define KEYWORD_METHOD(name, function, doc)                                                                  \
    {                                                                                                        \
        name, (PyCFunction)(void (*)(void))(function), METH_VARARGS | METH_KEYWORDS, doc                     \
    }
static inline bool is_given(const PyObject *argument) { return argument && argument != Py_None; }

/* errors.c */
int add_exceptions(PyObject *module);
/* Turns a failure into an exception. An interrupted call has one already. */
int check(clg_status status, const clg_error *err);
/* Raises, and gives -1. */
#define fail(...) (PyErr_Format(__VA_ARGS__), -1)
/* Runs a call of the library without the GIL. `call` refers to `err`; `status` receives check()'s answer. */
#define WITHOUT_GIL(status, call)                                                                            \
    do {                                                                                                     \
        clg_error err;                                                                                       \
        PyThreadState *thread = PyEval_SaveThread();                                                         \
        const clg_status outcome = (call);                                                                   \
        PyEval_RestoreThread(thread);                                                                        \
        (status) = check(outcome, &err);                                                                     \
    } while (0)

/* types.c. A type cannot be changed, and can be called only if it has Py_tp_new. `base` may be NULL. */
int add_type(PyObject *module, const PyType_Spec *spec, PyTypeObject *base, PyTypeObject **type);
/* Ends a Py_tp_dealloc. */
void free_object(void *self);
typedef struct {
    char text[96];
} short_text;
/* For a message, as in fail(..., "not %s", type_name(x).text). */
short_text type_name(PyObject *object);

/* device.c. There is one object for each device of OpenCL and of CUDA, and one for each context of
 * PyOpenCL's. The former live as long as the process, and the latter as long as something refers to them. */
typedef struct Device {
    PyObject_HEAD
    int index; /* in devices(); CUDA's ordinal; or from -1 down in PyOpenCL's contexts */
    bool is_cuda;
    clg_device_info info;
    clg_context *ctx;    /* NULL until open_device() */
    struct Device *next; /* in PyOpenCL's contexts */
    PyObject *weak_references;
} Device;
static inline Device *hold_device(Device *device) { return (Device *)Py_XNewRef((PyObject *)device); }
int add_devices(PyObject *module);
/* The device that `selector` names, or for NULL or None the default, with its context open. Borrowed. */
Device *open_device(PyObject *selector);
Device *open_cuda_device(int ordinal);

/* signals.c */
extern const clg_interrupt on_signal;
/* Comes before a call that blocks, which Ctrl-C could not end. */
int await_long_work(const Device *device);

/* tuning.c */
int add_tuning(PyObject *module);
/* Has the package apply what is stored for a device whose context was just made. */
int load_tuning(Device *device);

/* device_array.c. One whose info is packed is the private storage of a Packed. */
typedef struct DeviceArray {
    PyObject_HEAD
    Device *device;
    struct DeviceArray *owner; /* of a view's memory, or NULL */
    PyObject *link;            /* a clgemm._pyopencl._Link, which holds an owner's memory if that is shared */
    PyObject *lender;          /* holds the memory that an owner borrows */
    /* Of an owner of another library's CUDA memory: what gives its current stream, or None if nothing does.
     */
    PyObject *library;
    bool is_read_only;
    clg_span span; /* from the lowest byte to the highest */
    clg_tensor_info info;
    uint32_t reversed_axes; /* bit d: axis d runs against its stride, which the library keeps positive */
} DeviceArray;
extern PyTypeObject *device_array_type;
int add_device_arrays(PyObject *module);
DeviceArray *new_device_array(Device *device, const clg_tensor_info *info);
static inline DeviceArray *owner_of(DeviceArray *array) { return array->owner ? array->owner : array; }
/* Whether the elements fill the span, in the order of the strides. */
bool is_compact(const DeviceArray *array);

/* views.c. Strides are negative on reversed axes here, and places count from the start of the cl_mem. */
PyObject *new_view(DeviceArray *of, const clg_tensor_info *info, int64_t first_bytes);
/* An owner of memory within `whole`, which `lender` holds. */
DeviceArray *view_device_memory(Device *device, const clg_tensor_info *info, clg_span whole,
                                int64_t first_bytes, PyObject *lender);
clg_tensor_info signed_info(const DeviceArray *array);
int64_t first_element_bytes(const DeviceArray *array);
/* The cl_mem and the first element's place in it; on CUDA, NULL and its address. */
void *memory_of(const DeviceArray *array, int64_t *first_bytes);
/* Whether their ranges of bytes meet. */
bool views_overlap(const DeviceArray *a, const DeviceArray *b);
/* Converts into `out` or, for NULL, copies into a new dense array. Either may have reversed axes. */
PyObject *copy_view(DeviceArray *src, DeviceArray *out);

/* sharing.c */
int add_sharing(PyObject *module);
/* Another library's array as a DeviceArray or a NumPy array, and anything else as it is. */
PyObject *adopt(PyObject *object, const char *operation, const char *name);
/* The same for an `out`. */
PyObject *adopt_out(PyObject *object, const char *operation, const char *name);
/* Work on an array, which may be NULL, is enqueued between the first event and one of the others. */
typedef enum { BEFORE_USE, AFTER_USE, AFTER_WRITING } use_event;
int tell_link(DeviceArray *array, use_event event);

/* cuda.c */
int add_cuda(PyObject *module);
/* NULL, perhaps without an exception, unless it is a plain tensor of a type that has been met. */
PyObject *adopt_torch_tensor(PyObject *object, const char *operation, const char *name, bool is_out);
/* 1 for another library's array that may not be an `out`. */
int is_read_only(DeviceArray *array);
/* Comes before any work on a device. On CUDA, the work then goes on the current stream of the first library
 * among the arrays that has set one. The device and each array may be NULL. */
int choose_stream(const Device *device, DeviceArray *const *arrays, int count);
/* For an owner with a library: tell_link(), and the start of its end. */
int order_with_library(DeviceArray *owner, use_event event);
void return_to_library(DeviceArray *owner);

/* dlpack.c */
int add_dlpack(PyObject *module);

/* array_protocols.c: the base of DeviceArray, whose methods are written in Python. */
extern const PyType_Spec array_protocols_spec;

/* tensor.c: between NumPy's descriptions and the library's. */
int add_dtypes(PyObject *module);
clg_dtype dtype_from_numpy(const PyArray_Descr *descr); /* CLG_NO_DTYPE if it has no counterpart */
PyArray_Descr *dtype_to_numpy(clg_dtype dtype);
bool is_integer(clg_dtype dtype);
bool is_float(clg_dtype dtype);
int parse_dtype(PyObject *object, const char *name, clg_dtype *dtype);
int parse_shape(PyObject *shape, clg_dtype dtype, clg_tensor_info *info);
int parse_dense_tensor(PyObject *shape, PyObject *dtype, clg_tensor_info *info);
int parse_layout(PyObject *object, clg_layout *layout);
/* A description is (shape, dtype, strides, layout), and a layout None or a tuple of its fields. */
int parse_description(PyObject *object, clg_tensor_info *info);
PyObject *build_description(const clg_tensor_info *info);
PyObject *build_layout(const clg_layout *layout);
PyObject *build_sizes(int rank, const int64_t *sizes);
bool same_shape(const clg_tensor_info *a, const clg_tensor_info *b);
/* Whether both put the same elements in the same places. */
bool same_tensor(const clg_tensor_info *a, const clg_tensor_info *b);
PyArrayObject *new_host_array(const clg_tensor_info *info);
/* A read-only array that keeps `lender` alive. */
PyObject *view_host_memory(const clg_tensor_info *info, void *data, PyObject *lender);
/* Any object that NumPy takes as an array, except a masked one. */
PyArrayObject *as_host_array(PyObject *object, const char *operation, const char *name);

/* host_pool.c */
int add_host_pool(PyObject *module);
/* Like new_host_array(), from memory that an earlier result may have had. */
PyArrayObject *new_result_array(const clg_tensor_info *info);
void empty_host_pool(void);

/* options.c. Each parser leaves its result as it is for NULL or None. */
int add_options(PyObject *module);
/* The place of a string among `names`, in which NULL entries are skipped. */
int parse_choice(PyObject *object, const char *name, const char *const *names, int count, int *choice);
/* These three take only NULL as "not given". A number beyond `limit`, on either side, is refused here, so
 * that no later message quotes another in its place. */
int parse_integer(PyObject *object, const char *name, int64_t limit, int64_t *integer);
int parse_real(PyObject *object, const char *name, double *real);
int parse_flag(PyObject *object, const char *name, bool *flag);
int parse_precision(PyObject *object, clg_precision *precision);
int parse_activation(PyObject *object, clg_activation *activation);
int parse_kernel(PyObject *object, clg_kernel *kernel);
PyObject *build_kernel(const clg_kernel *kernel);
/* The private attribute through which an option object speaks to the extension. NULL, with no exception,
 * if it has none. */
PyObject *private_attribute(PyObject *object, const char *name);

/* stage.c. What the results point to is appended to the list *owners, which is made if need be. */
int add_stages(PyObject *module);
int parse_values(PyObject *object, const char *name, bool wants_integers, clg_values *values,
                 PyObject **owners);
int keep(PyObject *object, PyObject **owners);
int parse_stage(PyObject *object, clg_output_stage *stage, PyObject **owners);

#endif
