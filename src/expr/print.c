#include "expr/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static void print_real(const expr_printer *printer, double value) {
    text *out = printer->out;
    if (printer->single) value = (float)value;
    if (!isfinite(value)) {
        text_add(out, isnan(value) ? "not_a_number<real>()" : "infinity<real>()");
        return;
    }
    const size_t start = out->length;
    text_add_number(out, value, printer->single);
    if (!out->failed && !strpbrk(out->data + start, ".e")) text_add(out, ".0");
    if (printer->single) text_add(out, "f");
}

void expr_print_value(const expr_printer *printer, int index, bool as_real) {
    const expr_node *node = &printer->program->nodes[index];
    const bool convert = as_real && node->integer;
    if (node->kind == NODE_LITERAL) {
        if (convert)
            print_real(printer, printer->single ? (float)node->whole : (double)node->whole);
        else if (node->integer)
            text_format(printer->out, "%" PRId64 "LL", node->whole);
        else
            print_real(printer, node->number);
        return;
    }
    const bool variable = node->kind == NODE_VARIABLE;
    text_format(printer->out, "%s%c%d%s", convert ? "real(" : "", variable ? 'v' : 't',
                variable ? node->variable : index, convert ? ")" : "");
}

static void print_argument(const expr_printer *printer, const expr_node *call, int argument) {
    const bool condition = expr_is_condition(call, argument);
    if (condition) text_add(printer->out, "holds(");
    expr_print_value(printer, call->arguments[argument],
                     !condition && !expr_works_on_integers(printer->program, call));
    if (condition) text_add(printer->out, ")");
}

static void print_call(const expr_printer *printer, const expr_node *call) {
    const expr_function *function = call->function;
    const char *pattern =
        call->integer && function->cuda_whole ? function->cuda_whole : function->cuda;
    if (!strchr(pattern, '$')) {
        text_add(printer->out, pattern);
        for (int i = 0; i < function->arity; i++) {
            text_add(printer->out, i ? ", " : "(");
            print_argument(printer, call, i);
        }
        text_add(printer->out, ")");
        return;
    }
    for (; *pattern; pattern++) {
        if (*pattern == '$')
            print_argument(printer, call, *++pattern - '0');
        else
            text_add_bytes(printer->out, pattern, 1);
    }
}

void expr_print_statements(const expr_printer *printer, const int *roots, int root_count) {
    const expr_program *program = printer->program;
    bool *needed = calloc((size_t)program->node_count + 1, sizeof *needed);
    if (!needed) {
        printer->out->failed = true;
        return;
    }
    for (int i = 0; i < root_count; i++) needed[roots[i]] = true;
    expr_mark_sources(program, false, needed);

    for (int i = 0; i < program->node_count; i++) {
        const expr_node *node = &program->nodes[i];
        if (!needed[i] || node->kind == NODE_LITERAL) continue;
        text_format(printer->out, "    const %s ", node->integer ? "i64" : "real");
        expr_print_value(printer, i, false);
        text_add(printer->out, " = ");
        if (node->kind == NODE_VARIABLE || expr_is_row_call(node))
            printer->print_variable(printer, node);
        else
            print_call(printer, node);
        text_add(printer->out, ";\n");
    }
    free(needed);
}
