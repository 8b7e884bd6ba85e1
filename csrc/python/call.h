/* One call of any operation: its options, its arguments, and the operator that runs it. */
#ifndef CLGEMM_CALL_H
#define CLGEMM_CALL_H

#include "operand.h"

/* The arrays of a call. Only top-k has a second result. */
enum { INPUT_A, INPUT_B, INPUT_C, INPUTS, OUT = INPUTS, OUT_INDICES, ARRAYS, RESULTS = ARRAYS - INPUTS };

typedef struct call call;

typedef struct {
    const char *name;
    const char *array_names[ARRAYS]; /* NULL for one that it lacks */
    size_t array_offsets[ARRAYS];    /* of their descriptions in the library's struct */
    size_t desc_bytes;
    /* Fills in the options and the arguments. */
    int (*parse)(call *self, PyObject *args, PyObject *kwargs);
    /* Optional: adjusts the inputs, once they and the device are known. */
    int (*adjust)(call *self);
    clg_status (*validate)(clg_context *ctx, const void *desc, clg_summary *summary, clg_error *err);
    clg_status (*configure)(clg_context *ctx, const void *desc, clg_operator **out, clg_error *err);
} operation;

/* Everything that decides an operator. Two that are equal byte for byte can share one. */
typedef struct {
    const operation *operation;
    Device *device;
    union {
        clg_gemm_desc gemm;
        clg_gemmlowp_desc gemmlowp;
        clg_requantize_desc requantize;
        clg_pack_desc pack;
        clg_topk_desc topk;
    } desc;
} request;

static inline clg_tensor_info *tensor_in(request *self, int array)
{
    return (clg_tensor_info *)((char *)&self->desc + self->operation->array_offsets[array]);
}

typedef struct {
    PyObject_HEAD
    request request;
    PyObject *owners; /* of the arrays that the request points to, which keeps their addresses unique */
    clg_operator *op;
} Operator;

/* Start from all zero bytes, and end with close_call(). */
struct call {
    request request;
    PyObject *owners;
    bool is_one_off; /* the request points to arrays made for this call, so caching it is pointless */
    bool skips_c, stays_resident;
    PyObject *arguments[ARRAYS], *device_argument, *workspace_argument; /* borrowed */
    operand arrays[ARRAYS];
};

/* call.c */
/* Opens the arguments, picks the device, and describes the inputs in the request. */
int describe_call(call *self);
/* Runs a described call, on `preferred` if that is configured for exactly these arrays. */
PyObject *run_call(call *self, Operator *preferred);
/* Adds to the request the description of each `out` that was given. */
void describe_outs(const call *self, request *target);
void close_call(call *self);
PyObject *call_operation(const operation *operation, PyObject *args, PyObject *kwargs);
/* Copies src into `out` or, without one, into a new dense array. */
PyObject *copy_on_device(PyObject *src, PyObject *out);

/* operator.c */
int add_operators(PyObject *module);
bool same_request(const request *a, const request *b);
Operator *cached_operator(const call *source);
void forget_operators(void);

/* operations.c */
int add_operations(PyObject *module);
extern const operation pack_operation;
const operation *operation_named(const char *name);
PyObject *new_topk_result(PyObject *values, PyObject *indices);

#endif
