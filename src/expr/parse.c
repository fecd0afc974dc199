/* From an expression's text to nodes, by precedence climbing. */
#include "base/text.h"
#include "expr/expr.h"
#include "expr/hints.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct parser {
    expr_program *program;
    const char *at; /* the next character; after a failure, the one at fault */
    int first_node, depth;
} parser;

static const struct {
    const char *name;
    double value;
} constants[] = {{"inf", INFINITY}, {"nan", NAN}, {"pi", M_PI}};

/* C's precedence. A symbol stands before any other that it starts with. */
static const struct {
    const char *symbol;
    int precedence;
} operators[] = {{"||", 1}, {"&&", 2}, {"|", 3},  {"^", 4},   {"&", 5}, {"==", 6}, {"!=", 6},
                 {"<<", 8}, {">>", 8}, {"<=", 7}, {">=", 7},  {"<", 7}, {">", 7},  {"+", 9},
                 {"-", 9},  {"*", 10}, {"%", 10}, {"//", 10}, {"/", 10}};

static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}
static bool starts_with(const char *string, const char *start) {
    return strncmp(string, start, strlen(start)) == 0;
}

static size_t word_length(const char *at) {
    size_t length = 0;
    while (is_letter(at[length]) || is_digit(at[length])) length++;
    return length;
}

static void skip_space(parser *in) { in->at += strspn(in->at, " \t\r\n"); }

static bool take(parser *in, const char *symbol) {
    skip_space(in);
    if (!starts_with(in->at, symbol)) return false;
    in->at += strlen(symbol);
    return true;
}

/* Makes a failure point at `start`. */
static kiln_status blame(parser *in, const char *start, kiln_status status) {
    if (status != KILN_OK) in->at = start;
    return status;
}
#define REFUSE_AT(in, start, ...) ((in)->at = (start), FAIL(KILN_ERROR_SPEC, __VA_ARGS__))

static kiln_status unexpected(const parser *in, const char *wanted) {
    if (*in->at == '\0') return FAIL(KILN_ERROR_SPEC, "the expression ends early: want %s", wanted);
    size_t length = word_length(in->at);
    if (length == 0) length = starts_with(in->at, "**") ? 2 : 1;
    while ((in->at[length] & 0xc0) == 0x80) length++;
    error_set("got \"%.*s\", want %s", length < MAX_NAME ? (int)length : MAX_NAME, in->at, wanted);
    hint_operator(in->at);
    return KILN_ERROR_SPEC;
}

/* Each mention of a name counts as a node, though it adds none. */
static kiln_status count_node(parser *in, bool added) {
    in->first_node -= !added;
    if (in->program->node_count - in->first_node <= MAX_EXPR_NODES) return KILN_OK;
    return FAIL(KILN_ERROR_SPEC, "the expression passes the limit of %d nodes", MAX_EXPR_NODES);
}

static kiln_status add_node(parser *in, expr_node node, int *index) {
    TRY(expr_append(in->program, node, index));
    return count_node(in, true);
}

/* `start` is where the function's name or symbol stands. Not inlined, so that a node takes no room
 * in each frame of the recursion. */
__attribute__((noinline)) static kiln_status
add_call(parser *in, const char *name, const char *start, const int *arguments, int *index) {
    if (strcmp(name, "/") == 0 && in->program->nodes[arguments[0]].inexact) name = "~/";
    expr_node node;
    if (expr_make_call(in->program, expr_function_find(name), arguments, &node) == KILN_OK)
        return add_node(in, node, index);
    hint_real_operator(name);
    return blame(in, start, KILN_ERROR_SPEC);
}

static kiln_status parse_binary(parser *in, int precedence, int *root);

static kiln_status parse_hexadecimal(parser *in, int *root) {
    const size_t digits = strspn(in->at + 2, "0123456789abcdefABCDEF");
    const char *const end = in->at + 2 + digits;
    if (digits == 0 || digits > 16 || is_letter(*end) || *end == '.')
        return FAIL(KILN_ERROR_SPEC, "malformed number: want 1 to 16 hexadecimal digits after 0x");
    const int64_t whole = (int64_t)strtoull(in->at, NULL, 16);
    in->at = end;
    return add_node(
        in,
        (expr_node){.types = expr_always(EXPR_INTEGER), .number = (double)whole, .whole = whole},
        root);
}

__attribute__((noinline)) static kiln_status parse_literal(parser *in, int *root) {
    if (starts_with(in->at, "0x")) return parse_hexadecimal(in, root);
    const char *const digits = "0123456789";
    const char *end = in->at + strspn(in->at, digits), *const whole_end = end;
    if (*end == '.') end += 1 + strspn(end + 1, digits);
    if (*end == 'e' || *end == 'E') {
        const char *exponent = end + 1 + (end[1] == '+' || end[1] == '-');
        if (is_digit(*exponent)) end = exponent + strspn(exponent, digits);
    }
    if (is_letter(*end) || *end == '.')
        return FAIL(KILN_ERROR_SPEC, "malformed number: write it like 2, 0.5, 1e-5 or 0xff");
    expr_node node = {.types = expr_always(EXPR_REAL), .number = parse_number(in->at, NULL)};
    if (isinf(node.number)) return FAIL(KILN_ERROR_SPEC, "the number is too large; write inf");
    if (end == whole_end) {
        errno = 0;
        node.whole = strtoll(in->at, NULL, 10);
        if (errno == 0) node.types = expr_always(EXPR_INTEGER);
    }
    in->at = end;
    return add_node(in, node, root);
}

static kiln_status need_space(parser *in, const char *start, const char *what) {
    if (in->program->has_space) return KILN_OK;
    return REFUSE_AT(in, start, "%s cannot stand here: this expression runs over no tensor", what);
}

/* index(axis), extent(axis) or row_length(). `in` stands after the opening parenthesis. */
__attribute__((noinline)) static kiln_status parse_axis_call(parser *in, const char *name,
                                                             const char *start, int *root) {
    expr_program *program = in->program;
    TRY(need_space(in, start, name));
    long axis = strcmp(name, "row_length") == 0 ? ROW_AXES : ALL_AXES;
    if (axis == ROW_AXES && !program->has_rows)
        return REFUSE_AT(in, start, "%s needs \"family\": \"rowwise\"", name);
    if (!take(in, ")")) {
        if (axis == ROW_AXES) return unexpected(in, "\")\"");
        const char *const number = in->at;
        const bool negative = take(in, "-");
        skip_space(in);
        char *end = NULL;
        if (is_digit(*in->at)) axis = strtol(in->at, &end, 10) * (negative ? -1 : 1);
        if (end) in->at = end;
        if (!end || !take(in, ")"))
            return REFUSE_AT(in, number, "%s takes an axis as a plain number, such as %s(-1)", name,
                             name);
        const int rank = program->fixed_rank ? program->rank : KILN_MAX_RANK;
        if (axis < -rank || axis >= rank)
            return REFUSE_AT(in, number, "there is no axis %ld among %s%d", axis,
                             program->fixed_rank ? "" : "at most ", rank);
        if (program->fixed_rank && axis >= 0) axis -= rank;
    }
    if (strcmp(name, "index") == 0) return add_node(in, expr_coordinate(program, (int)axis), root);
    expr_node node;
    TRY(blame(in, start, expr_space_extent(program, (int)axis, &node)));
    return add_node(in, node, root);
}

static bool is_axis_call(const char *name) {
    return strcmp(name, "index") == 0 || strcmp(name, "extent") == 0 ||
           strcmp(name, "row_length") == 0;
}

/* `in` stands after the opening parenthesis, and `start` at the name. */
static kiln_status parse_call(parser *in, const char *name, const char *start, int *root) {
    if (is_axis_call(name)) return parse_axis_call(in, name, start, root);
    const expr_function *function = expr_function_find(name);
    if (!function) {
        error_set("unknown function \"%s\"", name);
        hint_function(name);
        return blame(in, start, KILN_ERROR_SPEC);
    }
    if (function->typing == TYPING_ROW && !in->program->has_rows)
        return REFUSE_AT(in, start, "%s needs \"family\": \"rowwise\"", name);
    int arguments[MAX_ARITY] = {0}, count = 0;
    for (bool more = !take(in, ")"); more; count++) {
        int argument;
        TRY(parse_binary(in, 0, &argument));
        if (count < MAX_ARITY) arguments[count] = argument;
        more = take(in, ",");
        if (!more && !take(in, ")")) return unexpected(in, "\",\" or \")\"");
    }
    if (count != function->arity)
        return REFUSE_AT(in, start, "%s takes %d argument%s, got %d", name, function->arity,
                         function->arity == 1 ? "" : "s", count);
    return add_call(in, name, start, arguments, root);
}

static kiln_status check_subscript_count(const variable_use *use, const char *name,
                                         axis_count got) {
    const axis_count *want = use->subscripted ? &use->subscripts : &use->shape;
    const bool alike = got.listed == want->listed && got.batched == want->batched;
    const bool fewer = !use->subscripted && got.batched && got.listed <= want->listed;
    if (alike || fewer || (!use->subscripted && !use->has_shape)) return KILN_OK;
    return FAIL(KILN_ERROR_SPEC, "\"%s\" takes %s%d subscript%s, as %s; got %s%d", name,
                want->batched ? "\"...\" and " : "", want->listed, want->listed == 1 ? "" : "s",
                use->subscripted ? "where it was first subscripted" : "its \"shape\" says",
                got.batched ? "\"...\" and " : "", got.listed);
}

__attribute__((noinline)) static kiln_status add_load(parser *in, int tensor, axis_count count,
                                                      const int *subscripts, int *root) {
    expr_node node = in->program->nodes[tensor];
    variable_use *use = &in->program->variables[node.variable];
    use->subscripted = true;
    use->subscripts = count;
    node.kind = NODE_LOAD;
    node.arity = count.listed;
    memcpy(node.arguments, subscripts, sizeof node.arguments);
    return add_node(in, node, root);
}

/* `in` stands after the opening bracket, and `*root` is the node of the name before it. */
static kiln_status parse_load(parser *in, const char *name, const char *start, int *root) {
    expr_program *program = in->program;
    const int variable = program->nodes[*root].variable;
    if (program->nodes[*root].kind != NODE_VARIABLE || !program->variables[variable].is_tensor)
        return REFUSE_AT(in, start, "\"%s\" is no input tensor, so it takes no subscripts", name);
    TRY(need_space(in, start, "a subscript"));
    int subscripts[KILN_MAX_RANK] = {0};
    axis_count count = {.batched = take(in, "...")};
    for (bool more = count.batched ? take(in, ",") : *in->at != ']'; more; more = take(in, ",")) {
        skip_space(in);
        const char *const subscript = in->at;
        if (starts_with(subscript, "..."))
            return FAIL(KILN_ERROR_SPEC, "\"...\" must come before the other subscripts");
        if (count.listed == KILN_MAX_RANK)
            return FAIL(KILN_ERROR_SPEC, "a tensor has at most %d axes", KILN_MAX_RANK);
        int *const node = &subscripts[count.listed++];
        TRY(parse_binary(in, 0, node));
        TRY(blame(in, subscript, expr_require_integer(program, *node, "a subscript")));
    }
    if (!take(in, "]")) return unexpected(in, "\",\" or \"]\"");
    TRY(blame(in, start, check_subscript_count(&program->variables[variable], name, count)));
    return add_load(in, *root, count, subscripts, root);
}

static kiln_status unknown_name(const expr_program *program, const char *name) {
    const bool is_function = expr_function_find(name) || is_axis_call(name);
    error_set(is_function ? "\"%s\" is a function: want \"(\" after it" : "unknown name \"%s\"",
              name);
    suggestion guess = {.typed = name};
    for (int i = 0; i < program->name_count; i++) suggestion_offer(&guess, program->names[i].name);
    for (size_t i = 0; i < COUNT_OF(constants) && !is_function; i++)
        suggestion_offer(&guess, constants[i].name);
    if (!suggestion_append(&guess) && !is_function)
        for (int i = 0; i < program->name_count; i++)
            error_append("%s%s", i ? ", " : "; known: ", program->names[i].name);
    return KILN_ERROR_SPEC;
}

__attribute__((noinline)) static kiln_status add_constant(parser *in, double value, int *root) {
    return add_node(in, (expr_node){.types = expr_always(EXPR_REAL), .number = value}, root);
}

/* A parenthesis after a word makes it a function, so functions take no name from operands. */
static kiln_status parse_word(parser *in, int *root) {
    const char *const start = in->at;
    const size_t length = word_length(start);
    if (length > MAX_NAME)
        return FAIL(KILN_ERROR_SPEC, "a name has at most %d characters", MAX_NAME);
    char name[MAX_NAME + 1] = "";
    memcpy(name, start, length);
    in->at += length;
    if (take(in, "(")) return parse_call(in, name, start, root);
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        if (strcmp(name, constants[i].name) == 0) return add_constant(in, constants[i].value, root);
    *root = expr_find_name(in->program, name);
    if (*root < 0) return blame(in, start, unknown_name(in->program, name));
    if (take(in, "[")) return parse_load(in, name, start, root);
    const expr_node *node = &in->program->nodes[*root];
    if (node->kind == NODE_VARIABLE) in->program->variables[node->variable].named = true;
    return count_node(in, false);
}

static kiln_status parse_unary(parser *in, int *root);

static kiln_status parse_operand(parser *in, int *root) {
    if (take(in, "+")) return parse_unary(in, root);
    const char *const start = in->at;
    if (take(in, "-") || take(in, "!") || take(in, "~")) {
        int argument[MAX_ARITY] = {0};
        TRY(parse_unary(in, argument));
        return add_call(in,
                        *start == '-'   ? "-x"
                        : *start == '!' ? "!"
                                        : "~",
                        start, argument, root);
    }
    if (take(in, "(")) {
        TRY(parse_binary(in, 0, root));
        return take(in, ")") ? KILN_OK : unexpected(in, "\")\"");
    }
    if (is_digit(in->at[0]) || (in->at[0] == '.' && is_digit(in->at[1])))
        return parse_literal(in, root);
    if (is_letter(*in->at)) return parse_word(in, root);
    return unexpected(in, "a number, a name or \"(\"");
}

static kiln_status parse_unary(parser *in, int *root) {
    if (++in->depth > MAX_EXPR_DEPTH)
        return FAIL(KILN_ERROR_SPEC, "the expression passes the limit of depth %d", MAX_EXPR_DEPTH);
    TRY(parse_operand(in, root));
    in->depth--;
    return KILN_OK;
}

static int next_operator(parser *in) {
    skip_space(in);
    if (starts_with(in->at, "**")) return -1;
    for (size_t i = 0; i < COUNT_OF(operators); i++)
        if (starts_with(in->at, operators[i].symbol)) return (int)i;
    return -1;
}

/* Takes the operators that bind tighter than `precedence`. */
static kiln_status parse_binary(parser *in, int precedence, int *root) {
    TRY(parse_unary(in, root));
    for (int i = next_operator(in); i >= 0 && operators[i].precedence > precedence;
         i = next_operator(in)) {
        const char *const start = in->at;
        in->at += strlen(operators[i].symbol);
        int arguments[MAX_ARITY] = {*root};
        TRY(parse_binary(in, operators[i].precedence, &arguments[1]));
        TRY(add_call(in, operators[i].symbol, start, arguments, root));
    }
    return KILN_OK;
}

kiln_status expr_parse(expr_program *program, const char *source, int *root, size_t *offset) {
    parser in = {.program = program, .at = source, .first_node = program->node_count};
    kiln_status status = parse_binary(&in, 0, root);
    if (status == KILN_OK && *in.at != '\0') status = unexpected(&in, "an operator");
    *offset = (size_t)(in.at - source);
    return status;
}

kiln_status expr_check_name(const char *name) {
    if (!is_letter(name[0]) || name[word_length(name)] != '\0' || strlen(name) > MAX_NAME)
        return FAIL(KILN_ERROR_SPEC,
                    "\"%.80s\" cannot be a name: want a letter or \"_\", then letters, digits and "
                    "\"_\", %d at most",
                    name, MAX_NAME);
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        if (strcmp(name, constants[i].name) == 0)
            return FAIL(KILN_ERROR_SPEC, "\"%s\" cannot be a name: it is a constant", name);
    return KILN_OK;
}
