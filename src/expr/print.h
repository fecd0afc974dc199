/* Expressions as CUDA source. No text of the spec's is copied: variable 3 prints as v3, and
 * node 7 as t7. */
#pragma once

#include "base/text.h"
#include "expr/expr.h"

typedef struct expr_printer {
    const expr_program *program;
    bool single; /* the type `real` is f32 */
    text *out;
    /* Prints the value of a variable or a row call, of type i64 or real as its node says. */
    void (*print_variable)(const struct expr_printer *printer, const expr_node *variable);
    const void *user;
} expr_printer;

/* One statement for each variable and call that the roots need. */
void expr_print_statements(const expr_printer *printer, const int *roots, int root_count);
/* A node's value after those statements: of its own type, or converted to real. */
void expr_print_value(const expr_printer *printer, int index, bool as_real);
