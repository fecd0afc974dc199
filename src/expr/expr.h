/* A spec's expressions, parsed into one list of nodes in which arguments come before their use. */
#pragma once

#include "base/error.h"
#include "expr/function.h"

enum { MAX_EXPR_NODES = 4096, MAX_EXPR_DEPTH = 256, MAX_PROGRAM_NODES = 16384, MAX_NAME = 64 };

typedef enum node_kind { NODE_LITERAL, NODE_VARIABLE, NODE_CALL } node_kind;

typedef struct expr_node {
    node_kind kind;
    bool integer;  /* its value is an exact i64, not a number of the arithmetic type */
    int variable;  /* for a row call, its place among them, which the family sets */
    double number; /* a literal's value, and `whole` too when it is an integer */
    int64_t whole;
    const expr_function *function;
    int arguments[MAX_ARITY];
} expr_node;

typedef struct expr_name {
    const char *name;
    int node;
} expr_name;

typedef struct expr_program {
    expr_node *nodes;
    int node_count;
    expr_name *names;
    int name_count;
    bool has_rows; /* whether expressions may call row_sum and its like */
} expr_program;

/* Refuses a name that an expression could not spell, or that means a constant. */
kiln_status expr_check_name(const char *name);
/* These keep the pointer `name`, and refuse one that is taken. */
kiln_status expr_add_variable(expr_program *program, const char *name, int variable, bool integer);
kiln_status expr_add_name(expr_program *program, const char *name, int node);

/* Appends the nodes of `source` and gives its root. On failure, `*offset` is the byte at fault. */
kiln_status expr_parse(expr_program *program, const char *source, int *root, size_t *offset);
void expr_free(expr_program *program);

static inline int expr_arity(const expr_node *node) {
    return node->kind == NODE_CALL ? node->function->arity : 0;
}
static inline bool expr_is_row_call(const expr_node *node) {
    return node->kind == NODE_CALL && node->function->typing == TYPING_ROW;
}
/* Widens a set of nodes, one flag each, to all that they are computed from. A row call's argument
 * counts only with `through_rows`. */
void expr_mark_sources(const expr_program *program, bool through_rows, bool *marked);
/* Whether a call tests that argument, rather than computing with it. */
bool expr_is_condition(const expr_node *call, int argument);
/* Whether all the arguments that a call computes with are integers, and it can keep them so. */
bool expr_works_on_integers(const expr_program *program, const expr_node *call);
