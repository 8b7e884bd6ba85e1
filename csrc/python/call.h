/* One call of any operation: its options, its arguments, and the operator that runs it. */
#ifndef CLGEMM_CALL_H
#define CLGEMM_CALL_H

#include "operand.h"

/* The arrays of a call. Only top-k has a second result. */
enum {
    INPUT_A,
    INPUT_B,
    INPUT_C,
    INPUT_SCALES,
    INPUT_ZERO_POINTS,
    INPUT_OFFSETS,
    INPUT_EXPERTS,
    INPUTS,
    OUT = INPUTS,
    OUT_INDICES,
    ARRAYS,
    RESULTS = ARRAYS - INPUTS
};

typedef struct call call;

typedef struct {
    const char *name;
    const char *array_names[ARRAYS]; /* NULL for one that it lacks */
    size_t array_offsets[ARRAYS];    /* of their descriptions in the library's struct; see is_described() */
    size_t desc_bytes;
    bool goes_in_pieces; /* when it is too large for the device */
    /* Optional: a call that needs more scratch memory than this goes in pieces too. */
    size_t (*most_workspace_bytes)(const call *self);
    /* Fills in the options and the arguments. */
    int (*parse)(call *self, PyObject *args, PyObject *kwargs);
    /* Optional: adjusts the inputs, once they and the device are known. */
    int (*adjust)(call *self);
    /* Optional: what the caller gets for a result. The arrays of the call are closed by then. */
    PyObject *(*finish)(const call *self, PyObject *result);
    clg_status (*validate)(clg_context *ctx, const void *desc, clg_summary *summary, clg_error *err);
    clg_status (*configure)(clg_context *ctx, const void *desc, clg_operator **out, clg_error *err);
} operation;

/* For defining an operation from its name and its parse_<name>(). */
#define DEFINE_LIFE_CYCLE(name)                                                                              \
    static clg_status validate_##name(clg_context *ctx, const void *desc, clg_summary *summary,              \
                                      clg_error *err)                                                        \
    {                                                                                                        \
        return clg_##name##_validate(ctx, desc, summary, err);                                               \
    }                                                                                                        \
    static clg_status configure_##name(clg_context *ctx, const void *desc, clg_operator **out,               \
                                       clg_error *err)                                                       \
    {                                                                                                        \
        return clg_##name##_configure(ctx, desc, out, err);                                                  \
    }
#define OPERATION(op, ...)                                                                                   \
    {                                                                                                        \
        .name = #op, .desc_bytes = sizeof(clg_##op##_desc), .parse = parse_##op, .validate = validate_##op,  \
        .configure = configure_##op, __VA_ARGS__                                                             \
    }
#define AT(op, field) offsetof(clg_##op##_desc, field)

#define DEFINE_FUNCTION(name)                                                                                \
    static PyObject *name(PyObject *Py_UNUSED(module), PyObject *args, PyObject *kwargs)                     \
    {                                                                                                        \
        return call_operation(&name##_operation, args, kwargs);                                              \
    }

/* Everything that decides an operator. Two that are equal byte for byte can share one. */
typedef struct {
    const operation *operation;
    Device *device;
    union {
        clg_gemm_desc gemm;
        clg_gemmlowp_desc gemmlowp;
        clg_requantize_desc requantize;
        clg_pack_desc pack;
        clg_flip_desc flip;
        clg_topk_desc topk;
        clg_linear_desc linear;
        clg_matmul_desc matmul;
        clg_cast_desc cast;
        clg_conv2d_desc conv2d;
        clg_quant_conv2d_desc quant_conv2d;
    } desc;
} request;

/* The first array's description starts the struct. Any other at offset 0 has none, since a format implies it.
 */
static inline bool is_described(const operation *operation, int array)
{
    return array == INPUT_A || operation->array_offsets[array] != 0;
}

static inline clg_tensor_info *tensor_in(request *self, int array)
{
    return (clg_tensor_info *)((char *)&self->desc + self->operation->array_offsets[array]);
}

typedef struct {
    PyObject_HEAD
    request request;
    PyObject *owners; /* of the arrays that the request points to, which keeps their addresses unique */
    PyObject *needs;
    Device *held_device; /* NULL in the shared cache, which must keep no device alive */
    clg_operator *op;
} Operator;

/* Most recently used first. The GIL guards it. */
typedef struct {
    Operator **entries;
    int capacity;
    unsigned generation; /* of the tuning that its operators follow */
} operator_cache;

/* Start from all zero bytes, and end with close_call(). */
struct call {
    request request;
    PyObject *owners;
    Device *held_device;
    operator_cache *cache;  /* NULL for the one that all calls share */
    Device *weights_device; /* where a layer's w is resident */
    PyObject *needs;        /* borrowed: what w's memory needs, which its operator keeps alive */
    bool is_one_off;        /* the request points to arrays made for this call, so caching it is pointless */
    bool skips_c, stays_resident;
    bool returns_to_host;   /* although a may be resident */
    int result_type_number; /* NumPy's, for finish() */
    bool needs_no_device;   /* it is only checked, and the request's device stays NULL */
    PyObject *arguments[ARRAYS], *dtype_argument, *device_argument, *workspace_argument; /* borrowed */
    operand arrays[ARRAYS];
};

/* What a call enqueues, given where its arrays lie on the device. */
typedef clg_status device_work(const void *opaque, const clg_span spans[ARRAYS], clg_error *err);

static inline clg_parameters parameters_in(const clg_span spans[ARRAYS])
{
    return (clg_parameters){spans[INPUT_SCALES], spans[INPUT_ZERO_POINTS], spans[INPUT_OFFSETS]};
}

/* call.c */
/* Places the arrays, does the work and fetches the results. Needs no GIL. When it returns, the device has
 * finished with all host memory, even after a failure. */
clg_status execute(const Device *device, operand inputs[INPUTS], operand results[RESULTS], device_work *work,
                   const void *opaque, clg_error *err);
/* Opens the arguments, picks the device, and describes the inputs in the request. */
int describe_call(call *self);
/* Runs a described call, on `preferred` if that is configured for exactly these arrays. */
PyObject *run_call(call *self, Operator *preferred);
/* Adds to the request the description of each `out` that was given. */
void describe_outs(const call *self, request *target);
void close_call(call *self);
PyObject *call_operation(const operation *operation, PyObject *args, PyObject *kwargs);

/* views.c: has each view that starts where `op` cannot use it go through a dense copy. False if none does. */
bool copy_misaligned_views(call *self, const Operator *op);

/* sharing.c: tell_link() for every array of the call. */
int tell_links(const call *self, use_event event);

/* operator.c */
int add_operators(PyObject *module);
bool same_request(const request *a, const request *b);
Operator *cached_operator(const call *source);
void empty_cache(operator_cache *cache);
/* Makes every cache start again. */
void forget_operators(void);
/* Takes those of a device that is about to end out of the shared cache. */
void forget_operators_of(const Device *device);

/* operations.c */
int add_operations(PyObject *module);
int narrow_float64_c(call *self);
const operation *operation_named(const char *name);
PyObject *new_topk_result(PyObject *values, PyObject *indices);

/* matmul.c */
int add_matmul(PyObject *module);
extern const operation matmul_operation;

/* qtensor.c and quantize.c */
int add_qtensors(PyObject *module);
int add_quantize(PyObject *module);

/* formats.c */
int add_formats(PyObject *module);
/* A format speaks as a tuple of its fields; see quant/_formats.py. What it points to is appended to *owners.
 */
int parse_format(PyObject *object, clg_format *format, PyObject **owners);
/* Has the arrays of a format read without gaps. */
int make_parameters_dense(call *self);

/* linear.c */
int add_linear(PyObject *module);
extern const operation linear_operation;

/* index.c */
int add_index(PyObject *module);

/* methods.c */
int add_methods(PyObject *module);

/* compare.c */
int add_compare(PyObject *module);

/* conv.c */
int add_conv(PyObject *module);
extern const operation conv2d_operation, quant_conv2d_operation;

#endif
