/* Writing error messages. */
#ifndef CLG_ERRORS_H
#define CLG_ERRORS_H

#include "clgemm/tensor.h"

#if defined(__GNUC__) && !defined(_WIN32)
#define CLG_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#else
#define CLG_PRINTF(format_index)
#endif

void clg_set_message(clg_error *err, const char *format, ...) CLG_PRINTF(2);

/* Has the value `status`. A macro, so that static analysis sees that a failure stays one. */
#define clg_fail(err, status, ...) (clg_set_message(err, __VA_ARGS__), (status))

/* For functions with nothing to clean up. */
#define CLG_TRY(call)                                                                                        \
    do {                                                                                                     \
        const clg_status tried = (call);                                                                     \
        if (tried != CLG_OK) return tried;                                                                   \
    } while (0)

/* Puts "context: " before the message of a failure, and returns `status`. */
clg_status clg_in_context(clg_error *err, clg_status status, const char *context);

/* A shape as Python prints it. The text lasts until the end of the expression that asks for it. */
typedef struct {
    char text[CLG_MAX_RANK * 22 + 4];
} clg_shape_text;
clg_shape_text clg_format_shape(int rank, const int64_t *shape);
#define CLG_SHAPE(info) clg_format_shape((info)->rank, (info)->shape).text

#endif
