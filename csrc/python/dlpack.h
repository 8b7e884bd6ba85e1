/* The structs of DLPack's binary interface, and what is made of them. */
#ifndef CLGEMM_DLPACK_H
#define CLGEMM_DLPACK_H

#include "binding.h"

enum {
    DL_MAJOR = 1,
    DL_MINOR = 1,
    DL_IS_READ_ONLY = 1,
    DL_IS_COPIED = 2,
    DL_CPU = 1,
    DL_CUDA = 2,
    DL_CUDA_MANAGED = 13
};

/* Strides count elements, and may be NULL for row-major. */
typedef struct {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t offset_bytes;
} dl_tensor;

typedef struct dl_unversioned {
    dl_tensor tensor;
    void *manager;
    void (*deleter)(struct dl_unversioned *);
} dl_unversioned;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct dl_versioned *);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* The C exchange API, from DLPack 1.2. Its functions give 0, or raise. */
#define DL_EXCHANGE_API "dlpack_exchange_api"
typedef struct {
    uint32_t major, minor;
    void *older, *allocate, *export_tensor, *import_tensor;
    int (*describe)(void *object, dl_tensor *tensor); /* optional */
    int (*current_stream)(int32_t device_type, int32_t device_id, struct CUstream_st **stream);
} dl_exchange_api;

/* dlpack.c. Its strides may be negative. Messages start with `operation`, if there is one, and `name`. */
int read_dl_tensor(const dl_tensor *tensor, const char *operation, const char *name, clg_tensor_info *info);
/* A NumPy array over memory that `lender` holds. */
PyObject *view_host_tensor(const dl_tensor *tensor, const char *operation, const char *name, PyObject *lender,
                           bool is_read_only);

/* cuda.c. A DeviceArray over memory that `lender` holds; see DeviceArray for `library`. */
PyObject *view_cuda_tensor(const dl_tensor *tensor, const char *operation, const char *name, PyObject *lender,
                           PyObject *library, bool refuses_writes);

#endif
