/* The input is an expression of the reals x and y and the integer n. What parses is also printed as
 * CUDA and evaluated. */
#include "fuzz.h"

#include "expr/evaluate.h"
#include "expr/print.h"

/* Text of the spec's that reached the source would show as this name. */
#define MARKED "marked_by_the_spec"

static const char *const names[] = {"x", "y", "n", MARKED};

static void print_variable(const expr_printer *printer, const expr_node *variable) {
    text_format(printer->out, "operand%d", variable->variable);
}

static void print_and_evaluate(const expr_program *program, int root, bool single) {
    text source = {0};
    const expr_printer printer = {program, single, &source, print_variable, NULL};
    expr_print_statements(&printer, &root, 1);
    expr_print_value(&printer, root, true);
    DEMAND(source.length > 0 && !strstr(source.data, MARKED));
    text_free(&source);

    const estimate variables[] = {estimate_real(0.75), estimate_real(-3), estimate_whole(INT64_MAX),
                                  estimate_real(0)};
    estimate *values = calloc((size_t)program->node_count, sizeof *values);
    DEMAND(values);
    expr_evaluate(&(evaluation){program, single, true, variables, values});
    free(values);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *typed = copy_input(data, size, 1);
    expr_program program = {.has_rows = true};
    for (int i = 0; i < (int)COUNT_OF(names); i++)
        DEMAND(expr_add_variable(&program, names[i], i, names[i][0] == 'n') == KILN_OK);
    int root = -1;
    size_t offset = 0;
    if (ACCEPTS(expr_parse(&program, typed, &root, &offset), KILN_ERROR_SPEC)) {
        DEMAND(root >= 0 && root < program.node_count);
        print_and_evaluate(&program, root, true);
        print_and_evaluate(&program, root, false);
    } else {
        DEMAND(offset <= strlen(typed));
    }
    expr_free(&program);
    free(typed);
    return 0;
}
