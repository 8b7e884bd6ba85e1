#include "base/sources.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"

static const char *const first_files[] = {"common/params.h", "common/types.cl", "common/access.cl",
                                          "common/batch.cl", "formats/minifloat.cl"};

/* Returns the new length, as snprintf does. The #line marker makes build logs name the real file. */
static size_t append_file(char *text, size_t capacity, size_t length, const char *name)
{
    const clg_embedded_file *file = clg_embedded_files;
    while (file->name && strcmp(file->name, name) != 0) file++;
    return length + (size_t)snprintf(text ? text + length : NULL, text ? capacity - length : 0,
                                     "#line 1 \"%s\"\n%s", name,
                                     file->name ? (const char *)file->text : "#error not embedded\n");
}

static size_t write_program(char *text, size_t capacity, const clg_kernel_source *source, const char *defines,
                            const char *const *preamble)
{
    size_t length = (size_t)snprintf(text, capacity, "%s", defines);
    for (int i = 0; i < CLG_COUNT(first_files); i++)
        length = append_file(text, capacity, length, first_files[i]);
    for (int i = 0; preamble[i]; i++) length = append_file(text, capacity, length, preamble[i]);
    for (int i = 0; source->files[i]; i++) length = append_file(text, capacity, length, source->files[i]);
    return length;
}

char *clg_program_text(const clg_kernel_source *source, const char *defines, const char *const *preamble)
{
    const size_t capacity = write_program(NULL, 0, source, defines, preamble) + 1;
    char *text = malloc(capacity);
    if (text) write_program(text, capacity, source, defines, preamble);
    return text;
}
