/* How a call reports failure. */
#ifndef CLGEMM_STATUS_H
#define CLGEMM_STATUS_H

#ifdef __cplusplus
#define CLG_API extern "C"
#elif defined(__GNUC__)
#define CLG_API __attribute__((visibility("default")))
#else
#define CLG_API
#endif

typedef enum {
    CLG_OK,
    CLG_INVALID,      /* a wrong shape or value */
    CLG_INVALID_TYPE, /* a wrong dtype */
    CLG_NO_MEMORY,    /* on the host or on the device */
    CLG_NO_DEVICE,    /* the message says what to install */
    CLG_DEVICE_ERROR, /* an OpenCL call failed; the message holds the call, the code and any build log */
    CLG_INTERRUPTED   /* only from a call that was given a clg_interrupt */
} clg_status;

/* Written only on failure. Every function that takes one also accepts NULL. */
typedef struct {
    char message[4096];
} clg_error;

#endif
