/* Expands a template. Three kinds of line are replaced, and the rest is copied:
 *
 *     #include "device/types.cu"   that template, the first time it is named
 *     #pragma once                 nothing
 *     #pragma slot NAME            the slot's text
 *
 * #line directives keep the compiler's messages pointing at each template's own lines. A slot's
 * text that starts with one of its own is finished source, and is copied whole. */
#pragma once

#include "base/embedded.h"
#include "base/text.h"

#include <stdbool.h>

typedef struct template_source {
    const embedded_file *files; /* NULL, or templates that are searched before the built-in ones */
    /* Appends the text of the slot `name`. False when there is no such slot. */
    bool (*fill)(const struct template_source *from, const char *name, text *out);
    const void *user;
} template_source;

kiln_status template_expand(const template_source *from, const char *name, text *out);
/* Adds the directive which says that the next line is that line of that file. */
void template_mark_line(text *out, size_t line, const char *file);

/* Adds text from embedded_templates, with its phrases written out. */
void template_add_built_in(text *out, const char *content, size_t length);
