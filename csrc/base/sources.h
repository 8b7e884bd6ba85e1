/* The files under kernels/, which the build embeds, and the programs made of them. */
#ifndef CLG_SOURCES_H
#define CLG_SOURCES_H

#include <stdbool.h>

#define CLG_MAX_EMBEDDED_FILES 256

typedef struct {
    const char *name; /* relative to kernels/; NULL ends the table */
    const unsigned char *text;
} clg_embedded_file;
extern const clg_embedded_file clg_embedded_files[];

typedef struct {
    const char *entry;
    const char *file;
    bool needs_sm90a;
} clg_kernel_source;

/* The whole text of a program, which the caller frees; NULL without memory. After `defines` come the files
 * that every program starts with, those that `preamble` lists up to a NULL, and that of `source`.
 *
 * Drivers' include paths cannot be relied on, so each `#include "folder/file"` is resolved here, as if every
 * file had `#pragma once`. A condition around one must be `NAME`, `!NAME` or `NAME == CONSTANT`, where NAME
 * is a number in `defines`, and CONSTANT one in a header under kernels/. Any other makes the program an
 * error. */
char *clg_program_text(const clg_kernel_source *source, const char *defines, const char *const *preamble);

#endif
