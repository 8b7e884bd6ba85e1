#include "base/sources.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"

static const char *const first_files[] = {"common/params.h",  "common/types.cl",
                                          "common/access.cl", "common/dependent_launch.cl",
                                          "common/batch.cl",  "formats/minifloat.cl"};

enum { LINE_BYTES = 128, MAX_NESTING = 16 };

typedef struct {
    char *text; /* NULL while it is only measured */
    size_t length;
    const char *defines;
    bool has_file[CLG_MAX_EMBEDDED_FILES];
} program;

static void append(program *to, const char *text, size_t length)
{
    if (to->text) memcpy(to->text + to->length, text, length);
    to->length += length;
}

static void append_string(program *to, const char *text) { append(to, text, strlen(text)); }

/* So that build logs name the real file and line. */
static void append_line_marker(program *to, int number, const char *name)
{
    char marker[2 * LINE_BYTES];
    snprintf(marker, sizeof marker, "#line %d \"%s\"\n", number, name);
    append_string(to, marker);
}

/* Whether `text` defines the name as a number. */
static bool find_number(const char *text, const char *name, long *number)
{
    char definition[2 * LINE_BYTES], *end;
    const int length = snprintf(definition, sizeof definition, "#define %s ", name);
    const char *found = strstr(text, definition);
    if (!found) return false;
    *number = strtol(found + length, &end, 10);
    return end != found + length;
}

static bool find_constant(const char *name, long *number)
{
    for (const clg_embedded_file *file = clg_embedded_files; file->name; file++)
        if (strstr(file->name, ".h") && find_number((const char *)file->text, name, number)) return true;
    return false;
}

/* In this order, "and" is the minimum, and "not" is YES less the truth. */
typedef enum { NO, UNKNOWN, YES } truth;

/* Of an #if, #ifdef, #ifndef, #elif or #else. */
static truth condition_of(const char *line, const char *defines)
{
    char directive[LINE_BYTES], name[LINE_BYTES], relation[LINE_BYTES], constant[LINE_BYTES], more;
    const int words = sscanf(line, "%127s %127s %127s %127s %c", directive, name, relation, constant, &more);
    if (strcmp(directive, "#else") == 0) return YES;
    long value, wanted;
    if (words < 2 || strstr(directive, "def") || !find_number(defines, name + (*name == '!'), &value))
        return UNKNOWN;
    if (*name == '!') value = !value;
    if (words == 2) return value ? YES : NO;
    if (words != 4 || strcmp(relation, "==") != 0 || !find_constant(constant, &wanted)) return UNKNOWN;
    return value == wanted ? YES : NO;
}

/* The conditionals around a line. At each depth: whether this branch is taken, and whether a later one can
 * be.
 */
typedef struct {
    truth is_taken[MAX_NESTING], is_open[MAX_NESTING];
    int depth;
} conditionals;

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static void follow_directive(conditionals *around, const char *line, const char *defines)
{
    if (starts_with(line, "#endif") && around->depth > 0) around->depth--;
    if (starts_with(line, "#if") && around->depth + 1 < MAX_NESTING) {
        around->is_open[around->depth + 1] = around->is_taken[around->depth];
        around->depth++;
    }
    if (!starts_with(line, "#if") && !starts_with(line, "#el")) return;
    const truth condition = condition_of(line, defines), is_open = around->is_open[around->depth];
    around->is_taken[around->depth] = (truth)clg_min(is_open, condition);
    around->is_open[around->depth] = (truth)clg_min(is_open, YES - condition);
}

/* NOLINTNEXTLINE(misc-no-recursion): a file is entered once. */
static void append_file(program *to, const char *name, truth is_wanted)
{
    const clg_embedded_file *file = clg_embedded_files;
    while (file->name && strcmp(file->name, name) != 0) file++;
    bool *has_file = &to->has_file[file - clg_embedded_files];
    if (*has_file) return;
    if (!file->name || is_wanted == UNKNOWN) {
        append_string(to,
                      file->name ? "#error sources.h allows no such condition around " : "#error no file ");
        append_string(to, name);
        append_string(to, "\n");
        return;
    }
    *has_file = true;
    append_line_marker(to, 1, name);
    conditionals around = {.is_taken = {YES}};
    const char *next = (const char *)file->text;
    for (int number = 1; *next; number++) {
        const size_t length = strcspn(next, "\n");
        char directive[LINE_BYTES] = "", included[LINE_BYTES];
        if (*next == '#') memcpy(directive, next, (size_t)clg_min((int64_t)length, LINE_BYTES - 1));
        follow_directive(&around, directive, to->defines);
        const bool includes = *directive && sscanf(directive, "#include \"%127[^\"]", included) == 1;
        if (!includes && !starts_with(directive, "#pragma once")) append(to, next, length);
        append_string(to, "\n");
        if (includes && around.is_taken[around.depth] != NO) {
            append_file(to, included, around.is_taken[around.depth]);
            append_line_marker(to, number + 1, name);
        }
        next += length + (next[length] == '\n');
    }
}

static size_t write_program(char *text, const clg_kernel_source *source, const char *defines,
                            const char *const *preamble)
{
    program to = {.text = text, .defines = defines};
    append_string(&to, defines);
    for (int i = 0; i < CLG_COUNT(first_files); i++) append_file(&to, first_files[i], YES);
    for (int i = 0; preamble[i]; i++) append_file(&to, preamble[i], YES);
    append_file(&to, source->file, YES);
    append(&to, "", 1);
    return to.length;
}

char *clg_program_text(const clg_kernel_source *source, const char *defines, const char *const *preamble)
{
    char *text = malloc(write_program(NULL, source, defines, preamble));
    if (text) write_program(text, source, defines, preamble);
    return text;
}
