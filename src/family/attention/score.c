/* The spec's "score": reading it, and printing it into a kernel. */
#include "expr/print.h"
#include "family/attention/attention.h"

static const char *const names[NAMED_END] = {"s", "head", "query", "key"};

static double divide(const double *x, bool single) {
    (void)single;
    return x[0] / x[1];
}

/* Exact division calls a subroutine, around which Hopper's tensor cores would have to stop. It
 * stays for all but `s`, which is inexact anyway: floor(key / 41) needs every digit. */
static const expr_function quick_division = {
    .name = "/", .arity = 2, .cuda = "quotient", .real = divide, .accuracy = {.ulps = 3}};

kiln_status attention_read_score(spec_reader *reader, int *root) {
    spec *op = reader->spec;
    for (int i = 0; i < NAMED_END; i++) {
        if (spec_find_operand(op, names[i]) >= 0)
            return JSON_FAIL(reader->source, reader->root,
                             "\"%s\" cannot be an operand: a score has that name already",
                             names[i]);
        TRY(expr_add_variable(&op->program, names[i], i, i != NAMED_S));
    }
    TRY(spec_read_names(reader));
    const cJSON *score = json_get(reader->root, "score");
    if (score) TRY(spec_read_expression(reader, score, root));
    const expr_function *division = expr_function_find("/", 1);
    for (int i = 0; i < op->program.node_count; i++)
        if (op->program.nodes[i].function == division &&
            op->program.nodes[i].arguments[0] == NAMED_S)
            op->program.nodes[i].function = &quick_division;
    return KILN_OK;
}

static void print_variable(const expr_printer *printer, const expr_node *variable) {
    const spec *op = printer->user;
    const int index = variable->variable;
    if (index < NAMED_END)
        text_add(printer->out, names[index]);
    else if (index < op->tensor_count)
        text_format(printer->out, "convert<%s>(get<%d>(values).at[0])",
                    variable->integer ? "i64" : "real", index);
    else
        text_format(printer->out, "arguments[%d].%s", index,
                    variable->integer ? "whole" : "number");
}

void fill_score(text *out, const spec *op, const variant *kernel) {
    (void)kernel;
    const expr_printer printer = {&op->program, true, out, print_variable, op};
    expr_print_statements(&printer, &attention_of(op)->score, 1);
    text_add(out, "    return ");
    expr_print_value(&printer, attention_of(op)->score, true);
    text_add(out, ";\n");
}
