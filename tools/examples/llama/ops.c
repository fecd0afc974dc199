/* Loads each op when it is first called, and launches it. */
#include "model.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { WORKSPACE_BYTES = 64 << 20 };

typedef struct loaded_op {
    struct loaded_op *next;
    text spec, fields;
    kiln_op *op;
} loaded_op;

static struct {
    const char *folder;
    bool batch_invariant, dry_run;
    kiln_tensor workspace;
    loaded_op *loaded;
} ops;

text format_text(const char *format, ...) {
    text made;
    va_list values;
    va_start(values, format);
    vsnprintf(made.text, sizeof made.text, format, values);
    va_end(values);
    return made;
}

void start_ops(const char *specs_folder, bool batch_invariant, bool dry_run) {
    ops.folder = specs_folder;
    ops.batch_invariant = batch_invariant;
    ops.dry_run = dry_run;
    ops.workspace = device_tensor(KILN_U8, SHAPE(WORKSPACE_BYTES));
}

static kiln_op *find_op(const char *spec, const char *fields) {
    for (const loaded_op *each = ops.loaded; each; each = each->next)
        if (strcmp(each->spec.text, spec) == 0 && strcmp(each->fields.text, fields) == 0)
            return each->op;
    loaded_op *added = allocate(1, sizeof *added);
    *added = (loaded_op){ops.loaded, format_text("%s", spec), format_text("%s", fields), NULL};
    ops.loaded = added;
    const text overrides = ops.batch_invariant ? format_text("{\"batch_invariant\": true%s%s}",
                                                             *fields ? ", " : "", fields)
                                               : format_text("{%s}", fields);
    const file_path path = path_in(ops.folder, spec);
    check(kiln_op_load(kiln, strchr(spec, '.') ? path.text : spec, overrides.text, &added->op));
    return added->op;
}

/* A workspace spares a graph the allocations, which would part kernels that could overlap. */
void run(const char *spec, const char *fields, const kiln_arg args[MOST_ARGUMENTS]) {
    kiln_op *op = find_op(spec, fields);
    kiln_arg given[MOST_ARGUMENTS + 1];
    size_t count = 0, bytes;
    for (int i = 0; i < MOST_ARGUMENTS; i++)
        if (args[i].name && (!args[i].tensor || is_present(*args[i].tensor)))
            given[count++] = args[i];
    check(kiln_prepare(op, given, count, &bytes));
    if (bytes <= WORKSPACE_BYTES)
        given[count++] = (kiln_arg)KILN_TENSOR("workspace", &ops.workspace);
    if (!ops.dry_run) check(kiln_launch(op, given, count, stream));
}
