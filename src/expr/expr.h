/* A spec's expressions, parsed into one list of nodes in which arguments come before their use. */
#pragma once

#include "base/error.h"
#include "expr/function.h"

enum {
    MAX_EXPR_NODES = 4096,
    MAX_EXPR_DEPTH = 256,
    MAX_PROGRAM_NODES = 16384,
    MAX_NAME = 64,
    MAX_VARIABLES = 32,
    MAX_EXTENTS = 32,
    MAX_COORDINATES = 2 * KILN_MAX_RANK + 1,
    ALL_AXES = KILN_MAX_RANK, /* the "axis" of index() and extent() */
    ROW_AXES,                 /* that of row_length() */
};

/* From narrow to wide. */
typedef enum expr_type {
    EXPR_INTEGER, /* an i64, whose arithmetic wraps round */
    /* An i64 while the true result is one, and else a real: abs(n) * n may pass 2^63, and
     * modulo(n, 0) is NaN. */
    EXPR_CHECKED,
    EXPR_REAL, /* a number of the arithmetic type */
} expr_type;

/* An operand that shares the call's dtype is real in some calls and an integer in others. Each node
 * therefore has two types, indexed by whether the call's dtype is an integer type. */
typedef struct expr_types {
    expr_type in_call[2];
} expr_types;

static inline expr_types expr_always(expr_type type) { return (expr_types){{type, type}}; }

typedef enum node_kind {
    NODE_LITERAL,
    NODE_VARIABLE,   /* an operand */
    NODE_GIVEN,      /* a value that the family works out, such as attention's score */
    NODE_EXTENT,     /* a name that a shape binds, or extent(axis) */
    NODE_COORDINATE, /* index(axis) */
    NODE_LOAD,       /* an operand with subscripts, which are its arguments */
    NODE_CALL,
} node_kind;

typedef struct expr_node {
    node_kind kind;
    expr_types types;
    /* Which operand, given value, extent or coordinate it is. For a row call, its place among
     * them, which the family sets. */
    int variable;
    bool inexact;  /* a given value that carries rounding errors of its own */
    double number; /* a literal's value, and `whole` too when it is an integer */
    int64_t whole;
    const expr_function *function;
    int arity;
    int arguments[KILN_MAX_RANK];
} expr_node;

typedef struct expr_name {
    const char *name;
    int node;
} expr_name;

/* A count of axes that may follow "...", as in a shape or a list of subscripts. */
typedef struct axis_count {
    int listed;
    bool batched;
} axis_count;

/* What is known of an operand, and how the expressions use it. */
typedef struct variable_use {
    bool is_tensor;
    bool has_shape;
    axis_count shape;
    bool named; /* somewhere with no subscripts */
    bool subscripted;
    axis_count subscripts;
} variable_use;

typedef struct expr_extent {
    const char *name; /* NULL for extent(axis) */
    int axis;
} expr_extent;

typedef struct expr_program {
    expr_node *nodes;
    int node_count;
    expr_name *names;
    int name_count;

    /* What the family allows. */
    bool has_rows;   /* row_sum and its like */
    bool has_space;  /* index(), extent() and subscripts */
    bool fixed_rank; /* the space has exactly `rank` axes */
    int rank;
    bool calls[2]; /* whether the spec takes floating calls, and integer calls */

    variable_use variables[MAX_VARIABLES];
    expr_extent extents[MAX_EXTENTS];
    int extent_count;
    int coordinate_axes[MAX_COORDINATES];
    int coordinate_count;
} expr_program;

/* ---- Building -------------------------------------------------------------------------------- */

/* Refuses a name that an expression could not spell, or that means a constant. */
kiln_status expr_check_name(const char *name);
/* The node that has the name, or -1. */
int expr_find_name(const expr_program *program, const char *name);

/* These three keep the pointer `name`, and refuse one that is taken. */
kiln_status expr_add_name(expr_program *program, const char *name, int node);
/* `leaf` is a variable, a given value or a coordinate. */
kiln_status expr_add_leaf(expr_program *program, const char *name, expr_node leaf);
/* Gives the extent's number, under which evaluation looks up its value. */
kiln_status expr_add_extent(expr_program *program, const char *name, int *extent);

kiln_status expr_append(expr_program *program, expr_node node, int *index);
/* The nodes of index(axis) and extent(axis). */
expr_node expr_coordinate(expr_program *program, int axis);
kiln_status expr_space_extent(expr_program *program, int axis, expr_node *node);
/* Sets up a call and works out its types. Refuses a real where only integers will do. */
kiln_status expr_make_call(const expr_program *program, const expr_function *function,
                           const int *arguments, expr_node *call);
/* Refuses a node that is real in some call that the spec takes. `role` is for the message. */
kiln_status expr_require_integer(const expr_program *program, int node, const char *role);

/* Appends the nodes of `source` and gives its root. On failure, `*offset` is the byte at fault. */
kiln_status expr_parse(expr_program *program, const char *source, int *root, size_t *offset);
void expr_free(expr_program *program);

/* ---- Reading --------------------------------------------------------------------------------- */

static inline expr_type expr_type_of(const expr_program *program, int node, bool integer_call) {
    return program->nodes[node].types.in_call[integer_call];
}
static inline bool expr_is_row_call(const expr_node *node) {
    return node->kind == NODE_CALL && node->function->typing == TYPING_ROW;
}
bool expr_calls(const expr_node *node, const char *function);
/* Widens a set of nodes, one flag each, to all that they are computed from. A row call's argument
 * counts only with `through_rows`. */
void expr_mark_sources(const expr_program *program, bool through_rows, bool *marked);
/* Whether a call tests that argument, rather than computing with it. */
bool expr_is_condition(const expr_node *call, int argument);
/* The type in which a call computes: it picks the function's integer form, real form, or both. */
expr_type expr_working_type(const expr_program *program, const expr_node *call, bool integer_call);

/* The costly functions are those not correctly rounded, such as gelu and exp. */
int expr_costly_calls(const expr_program *program);
