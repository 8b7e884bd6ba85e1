/* The files under kernels/, which the build embeds, and the programs made of them. */
#ifndef CLG_SOURCES_H
#define CLG_SOURCES_H

#include <stdbool.h>

typedef struct {
    const char *name; /* relative to kernels/; NULL ends the table */
    const unsigned char *text;
} clg_embedded_file;
extern const clg_embedded_file clg_embedded_files[];

typedef struct {
    const char *entry;
    const char *files[32]; /* in order, after those that every program starts with */
    bool needs_sm90a;
} clg_kernel_source;

/* The whole text of a program, which the caller frees; NULL without memory. `preamble` lists files, up to a
 * NULL, that go before those of `source`. */
char *clg_program_text(const clg_kernel_source *source, const char *defines, const char *const *preamble);

#endif
