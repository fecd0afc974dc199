#include "codegen/template.h"

#include <stdio.h>
#include <string.h>

enum { MAX_INCLUDES = 64, MAX_SLOT_NAME = 64 };

typedef struct expansion {
    const template_source *from;
    const embedded_file *included[MAX_INCLUDES];
    size_t include_count;
    text *out;
} expansion;

/* What follows `prefix` in `string`, or NULL. */
static const char *after(const char *string, const char *prefix) {
    const bool starts = *string == *prefix && strncmp(string, prefix, strlen(prefix)) == 0;
    return starts ? string + strlen(prefix) : NULL;
}

/* A params.h, which C includes too, names another by its path from the project's root. */
static const embedded_file *find(const expansion *job, const char *name, size_t length) {
    const embedded_file *own =
        job->from->files ? embedded_find(job->from->files, name, length) : NULL;
    const char *within = after(name, "templates/") ? name + strlen("templates/") : name;
    return own ? own : embedded_find(embedded_templates, within, length - (size_t)(within - name));
}

void template_add_built_in(text *out, const char *content, size_t length) {
    size_t added = 0;
    for (size_t at = 0; at < length; at++) {
        const unsigned char code = (unsigned char)content[at];
        if (code >= EMBEDDED_CODES || !embedded_phrases[code]) continue;
        if (at > added) text_add_bytes(out, content + added, at - added);
        text_add(out, embedded_phrases[code]);
        added = at + 1;
    }
    text_add_bytes(out, content + added, length - added);
}

void template_mark_line(text *out, size_t line, const char *file) {
    if (out->length > 0 && out->data[out->length - 1] != '\n') text_add(out, "\n");
    text_format(out, "#line %zu \"", line);
    for (const unsigned char *at = (const unsigned char *)file; *at; at++) {
        if (*at < ' ' || *at == '"' || *at == '\\')
            text_format(out, "\\%03o", *at);
        else
            text_add_bytes(out, at, 1);
    }
    text_add(out, "\"\n");
}

static kiln_status expand(expansion *job, const char *label, const char *content, bool built_in);

/* What fills a slot may include templates too. */
static kiln_status fill_slot(expansion *job, const char *file, const char *line) {
    char name[MAX_SLOT_NAME], label[MAX_SLOT_NAME + sizeof "slot "];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(line, " \r\n"), line);
    snprintf(label, sizeof label, "slot %s", name);
    text content = {0};
    kiln_status status =
        job->from->fill(job->from, name, &content)
            ? text_status(&content)
            : FAIL(KILN_ERROR_COMPILE, "nothing fills the slot \"%s\" of %s", name, file);
    if (after(text_string(&content), "#line "))
        text_add(job->out, content.data);
    else if (status == KILN_OK)
        status = expand(job, label, text_string(&content), false);
    text_free(&content);
    return status;
}

static kiln_status include(expansion *job, const char *name, size_t name_length) {
    const embedded_file *file = find(job, name, name_length);
    if (!file) return FAIL(KILN_ERROR_COMPILE, "there is no template %.*s", (int)name_length, name);
    for (size_t i = 0; i < job->include_count; i++)
        if (job->included[i] == file) return KILN_OK;
    if (job->include_count == MAX_INCLUDES)
        return FAIL(KILN_ERROR_COMPILE, "a template includes more than %d others", MAX_INCLUDES);
    job->included[job->include_count++] = file;
    return expand(job, file->name, file->content,
                  file == embedded_find(embedded_templates, file->name, strlen(file->name)));
}

static kiln_status expand(expansion *job, const char *label, const char *content, bool built_in) {
    bool marked = false;
    size_t number = 1, length;
    for (const char *line = content; *line; line += length, number++) {
        length = strcspn(line, "\n");
        length += line[length] == '\n';
        const char *start = line + strspn(line, " \t");
        const char *path = after(start, "#include \""), *slot = after(start, "#pragma slot ");
        if (path) TRY(include(job, path, strcspn(path, "\"\n")));
        if (slot) TRY(fill_slot(job, label, slot));
        const bool copied = !path && !slot && !after(start, "#pragma once");
        if (copied && !marked) template_mark_line(job->out, number, label);
        if (copied && built_in) template_add_built_in(job->out, line, length);
        if (copied && !built_in) text_add_bytes(job->out, line, length);
        marked = copied;
    }
    return KILN_OK;
}

kiln_status template_expand(const template_source *from, const char *name, text *out) {
    expansion job = {.from = from, .out = out};
    TRY(include(&job, name, strlen(name)));
    return text_status(out);
}
