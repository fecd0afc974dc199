#include "harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void check_contains(const char *string, const char *words, const char *file, int line) {
    if (strstr(string, words)) return;
    print_error("wanted \"%s\" in: %s\n", words, string);
    _fail(file, line);
}

void check_status(kiln_status got, kiln_status wanted, const char *words, const char *file,
                  int line) {
    if (got != wanted) {
        print_error("got %s, wanted %s: %s\n", kiln_status_name(got), kiln_status_name(wanted),
                    got == KILN_OK ? words : kiln_last_error());
        _fail(file, line);
    }
    check_contains(kiln_last_error(), words, file, line);
}

const char *json(const char *quoted) {
    static _Thread_local char results[16][4096];
    static _Thread_local size_t turn;
    if (!quoted) return NULL;
    char *result = results[turn++ % COUNT_OF(results)];
    assert_in_range(snprintf(result, sizeof *results, "%s", quoted), 0, sizeof *results - 1);
    for (char *at = strchr(result, '\''); at; at = strchr(at, '\'')) *at = '"';
    return result;
}

kiln_op *load_op(kiln_context *context, const char *spec, const char *overrides) {
    kiln_op *op = NULL;
    assert_ok(spec[0] == '{'
                  ? kiln_op_parse(context, json(spec), strlen(spec), json(overrides), &op)
                  : kiln_op_load(context, spec, json(overrides), &op));
    return op;
}

kiln_context *open_context(const char *device) {
    kiln_context *context = NULL;
    const kiln_options options = {.size = sizeof options, .device = device, .cache_dir = ""};
    assert_ok(kiln_open(&options, &context));
    return context;
}

kiln_context *open_gpu_or_skip(void) {
    kiln_context *context = NULL;
    const kiln_status status = kiln_open(NULL, &context);
    if (status == KILN_OK) return context;
    printf("%s: %s\n", status == KILN_ERROR_NO_DEVICE ? "skipped" : "failed", kiln_last_error());
    exit(status == KILN_ERROR_NO_DEVICE ? EXIT_SKIPPED : EXIT_FAILURE);
}
