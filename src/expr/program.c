/* The nodes and names of a program, and their types. */
#include "expr/expr.h"

#include <stdlib.h>
#include <string.h>

/* Makes room for one more item. The capacity is the count rounded up to a power of two. */
static void *grow(void *items, int count, size_t size) {
    if (count & (count - 1)) return items;
    return realloc(items, (size_t)(count ? 2 * count : 1) * size);
}

kiln_status expr_append(expr_program *program, expr_node node, int *index) {
    if (program->node_count == MAX_PROGRAM_NODES)
        return FAIL(KILN_ERROR_SPEC, "the expressions together pass the limit of %d nodes",
                    MAX_PROGRAM_NODES);
    expr_node *nodes = grow(program->nodes, program->node_count, sizeof *nodes);
    if (!nodes) return FAIL_MEMORY();
    program->nodes = nodes;
    *index = program->node_count++;
    nodes[*index] = node;
    return KILN_OK;
}

int expr_find_name(const expr_program *program, const char *name) {
    for (int i = 0; i < program->name_count; i++)
        if (strcmp(program->names[i].name, name) == 0) return program->names[i].node;
    return -1;
}

kiln_status expr_add_name(expr_program *program, const char *name, int node) {
    TRY(expr_check_name(name));
    if (expr_find_name(program, name) >= 0)
        return FAIL(KILN_ERROR_SPEC, "the name \"%s\" is taken", name);
    expr_name *names = grow(program->names, program->name_count, sizeof *names);
    if (!names) return FAIL_MEMORY();
    program->names = names;
    names[program->name_count++] = (expr_name){name, node};
    return KILN_OK;
}

kiln_status expr_add_leaf(expr_program *program, const char *name, expr_node leaf) {
    int node;
    TRY(expr_append(program, leaf, &node));
    return expr_add_name(program, name, node);
}

static expr_node integer_leaf(node_kind kind, int variable) {
    return (expr_node){.kind = kind, .types = expr_always(EXPR_INTEGER), .variable = variable};
}

static kiln_status append_extent(expr_program *program, expr_extent added) {
    if (program->extent_count == MAX_EXTENTS)
        return FAIL(KILN_ERROR_SPEC, "the extents pass the limit of %d", MAX_EXTENTS);
    program->extents[program->extent_count++] = added;
    return KILN_OK;
}

kiln_status expr_add_extent(expr_program *program, const char *name, int *extent) {
    *extent = program->extent_count;
    TRY(append_extent(program, (expr_extent){.name = name}));
    return expr_add_leaf(program, name, integer_leaf(NODE_EXTENT, *extent));
}

kiln_status expr_space_extent(expr_program *program, int axis, expr_node *node) {
    int at = 0;
    while (at < program->extent_count &&
           (program->extents[at].name || program->extents[at].axis != axis))
        at++;
    *node = integer_leaf(NODE_EXTENT, at);
    return at < program->extent_count ? KILN_OK
                                      : append_extent(program, (expr_extent){.axis = axis});
}

expr_node expr_coordinate(expr_program *program, int axis) {
    int at = 0;
    while (at < program->coordinate_count && program->coordinate_axes[at] != axis) at++;
    if (at == program->coordinate_count) program->coordinate_count++;
    program->coordinate_axes[at] = axis;
    return integer_leaf(NODE_COORDINATE, at);
}

bool expr_calls(const expr_node *node, const char *function) {
    return node->kind == NODE_CALL && strcmp(node->function->name, function) == 0;
}

bool expr_is_condition(const expr_node *call, int argument) {
    const typing kind = call->function->typing;
    return kind == TYPING_LOGIC || (kind == TYPING_SELECT && argument == 0);
}

expr_type expr_working_type(const expr_program *program, const expr_node *call, bool integer_call) {
    const expr_function *function = call->function;
    if (!function->integer.host) return EXPR_REAL;
    if (!function->real.host) return EXPR_INTEGER;
    expr_type widest = function->typing == TYPING_CHECKED ? EXPR_CHECKED : EXPR_INTEGER;
    for (int i = 0; i < call->arity; i++) {
        const expr_type type = expr_type_of(program, call->arguments[i], integer_call);
        if (!expr_is_condition(call, i) && type > widest) widest = type;
    }
    return widest;
}

kiln_status expr_require_integer(const expr_program *program, int node, const char *role) {
    const bool real_in_any_call = expr_type_of(program, node, true) == EXPR_REAL;
    if (expr_type_of(program, node, !program->calls[0]) != EXPR_REAL) return KILN_OK;
    return FAIL(KILN_ERROR_SPEC, "%s must be an integer, and this one is floating: %s", role,
                real_in_any_call ? "convert it with i64(x), and divide with //"
                                 : "give its inputs an integer \"dtype\", list only integer types "
                                   "in \"dtypes\", or convert it with i64(x)");
}

kiln_status expr_make_call(const expr_program *program, const expr_function *function,
                           const int *arguments, expr_node *call) {
    *call = (expr_node){.kind = NODE_CALL, .function = function, .arity = function->arity};
    memcpy(call->arguments, arguments, sizeof *arguments * (size_t)function->arity);
    const typing rule = function->typing;
    for (int i = 0; i < call->arity && (rule == TYPING_INTEGER || rule == TYPING_FROM_INTEGER);
         i++) {
        if (expr_require_integer(program, arguments[i], "each argument") == KILN_OK) continue;
        error_prefix("\"%s\": ", function->name);
        return KILN_ERROR_SPEC;
    }
    for (int integer_call = 0; integer_call < 2; integer_call++)
        call->types.in_call[integer_call] = rule == TYPING_TO_INTEGER ? EXPR_INTEGER
                                            : rule == TYPING_FROM_INTEGER
                                                ? EXPR_REAL
                                                : expr_working_type(program, call, integer_call);
    return KILN_OK;
}

void expr_mark_sources(const expr_program *program, bool through_rows, bool *marked) {
    for (int i = program->node_count - 1; i >= 0; i--) {
        const expr_node *node = &program->nodes[i];
        if (!marked[i] || (expr_is_row_call(node) && !through_rows)) continue;
        for (int j = 0; j < node->arity; j++) marked[node->arguments[j]] = true;
    }
}

void expr_free(expr_program *program) {
    free(program->nodes);
    free(program->names);
    *program = (expr_program){0};
}

int expr_costly_calls(const expr_program *program) {
    int count = 0;
    for (const expr_node *node = program->nodes; node < program->nodes + program->node_count;
         node++)
        count += node->kind == NODE_CALL && node->function->real.accuracy.ulps > 0;
    return count;
}
