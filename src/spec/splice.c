#include "spec/splice.h"

#include <string.h>

typedef struct span {
    const char *start;
    size_t length;
} span;

typedef struct editor {
    text *out;
    const json_source *source;
    const char *bytes;
    const list_edit *edit;
    span unit; /* one level of indentation */
} editor;

static void add_span(text *out, span piece) { text_add_bytes(out, piece.start, piece.length); }

/* The line end and indentation before a value or its key; empty unless it starts a line. */
static span margin_of(const editor *in, const cJSON *node) {
    const char *end = in->bytes + json_range_of(in->source, node).key, *start = end;
    while (start[-1] == ' ' || start[-1] == '\t') start--;
    const char *line = start;
    if (start[-1] == '\n') start--;
    if (start[-1] == '\r') start--;
    return (span){start, start == line ? 0 : (size_t)(end - start)};
}

static span indentation_of(span margin) {
    while (margin.length && strchr("\r\n", margin.start[0])) margin.start++, margin.length--;
    return margin;
}

/* Starts a line so many levels inside a margin; with no margin, adds `otherwise`. */
static void start_line(const editor *in, span margin, int levels, const char *otherwise) {
    if (margin.length == 0) text_add(in->out, otherwise);
    add_span(in->out, margin);
    for (int i = 0; margin.length && i < levels; i++) add_span(in->out, in->unit);
}

static void add_item(const editor *in, span margin, int level) {
    text_add(in->out, "{");
    for (size_t i = 0; in->edit->members[i]; i++) {
        if (i) text_add(in->out, ",");
        start_line(in, margin, level + 1, i ? " " : "");
        text_add(in->out, in->edit->members[i]);
    }
    start_line(in, margin, level, "");
    text_add(in->out, "}");
}

static void add_list(const editor *in, span margin) {
    text_add(in->out, "[");
    start_line(in, margin, 1, "");
    add_item(in, margin, 1);
    start_line(in, margin, 0, "");
    text_add(in->out, "]");
}

/* Each of these copies the text up to its edit, makes that, and gives where the text goes on. */

static size_t edit_list(const editor *in, const cJSON *list) {
    const cJSON *at = in->edit->at, *neighbour = at ? at : list->child->prev;
    const json_range range = json_range_of(in->source, neighbour);
    const span margin = margin_of(in, neighbour);
    text_add_bytes(in->out, in->bytes, at ? range.start : range.end);
    if (at) add_item(in, margin, 0);
    if (in->edit->replaces) return range.end;
    text_add(in->out, ",");
    start_line(in, margin, 0, " ");
    if (!at) add_item(in, margin, 0);
    return at ? range.start : range.end;
}

static size_t replace_list(const editor *in, const cJSON *list) {
    const json_range range = json_range_of(in->source, list);
    text_add_bytes(in->out, in->bytes, range.start);
    add_list(in, margin_of(in, list));
    return range.end;
}

static size_t append_list(const editor *in, const cJSON *root, span margin) {
    const size_t end = json_range_of(in->source, root->child->prev).end;
    text_add_bytes(in->out, in->bytes, end);
    text_add(in->out, ",");
    start_line(in, margin, 0, " ");
    text_format(in->out, "\"%s\": ", in->edit->key);
    add_list(in, margin);
    return end;
}

void splice_item(text *out, const json_source *source, const cJSON *root, const list_edit *edit) {
    editor in = {out, source, source->texts[json_text_of(root)].bytes, edit, {0}};
    span margin = margin_of(&in, root->child);
    for (const cJSON *each = root->child->next; each && !margin.length; each = each->next)
        margin = margin_of(&in, each);
    in.unit = indentation_of(margin);
    const cJSON *list = cJSON_GetObjectItemCaseSensitive(root, edit->key);
    const size_t rest = !list         ? append_list(&in, root, margin)
                        : list->child ? edit_list(&in, list)
                                      : replace_list(&in, list);
    text_add(out, in.bytes + rest);
}
