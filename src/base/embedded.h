/* The templates and built-in specs that the build turns into C strings. */
#pragma once

#include <stddef.h>

typedef struct embedded_file {
    const char *name;
    const char *content;
    size_t length;
} embedded_file;

/* Sorted by name, and ended by a NULL name. A template's name is its path under templates/;
 * a spec's is its file name without ".json". To save room, a template has one byte for each of
 * embedded_phrases (see template_add_built_in), and it lacks the comments that fit a line,
 * but for those that open the file. */
extern const embedded_file embedded_templates[], embedded_specs[];

/* What each control character stands for, or NULL. */
enum { EMBEDDED_CODES = ' ' };
extern const char *const embedded_phrases[EMBEDDED_CODES];

/* NULL when there is none. */
const embedded_file *embedded_find(const embedded_file *files, const char *name, size_t length);
