#include "base/text.h"
#include "expr/expr.h"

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

/* A symbol stands before any other that it starts with. */
static const struct {
    const char *symbol;
    int precedence;
} operators[] = {{"||", 1}, {"&&", 2}, {"==", 3}, {"!=", 3}, {"<=", 4}, {">=", 4},
                 {"<", 4},  {">", 4},  {"+", 5},  {"-", 5},  {"*", 6},  {"/", 6}};

/* What other languages write, and what to write here. */
static const struct {
    const char *typed, *meant;
} foreign[] = {{"**", "pow(a, b)"},
               {"^", "pow(a, b)"},
               {"%", "modulo(a, b)"},
               {"//", "floor(a / b)"},
               {"?", "where(c, a, b)"},
               {"&", "&&"},
               {"|", "||"},
               {"=", "=="},
               {"max(", "maximum(a, b)"},
               {"min(", "minimum(a, b)"}};

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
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

static bool take(parser *in, char symbol) {
    skip_space(in);
    if (*in->at != symbol) return false;
    in->at++;
    return true;
}

static bool append_foreign_hint(const char *at) {
    for (size_t i = 0; i < COUNT_OF(foreign); i++) {
        if (!starts_with(at, foreign[i].typed)) continue;
        error_append("; write %s", foreign[i].meant);
        return true;
    }
    return false;
}

static kiln_status unexpected(const parser *in, const char *wanted) {
    if (*in->at == '\0') return FAIL(KILN_ERROR_SPEC, "the expression ends early: want %s", wanted);
    size_t length = word_length(in->at);
    if (length == 0) length = starts_with(in->at, "**") || starts_with(in->at, "//") ? 2 : 1;
    while ((in->at[length] & 0xc0) == 0x80) length++;
    error_set("got \"%.*s\", want %s", length < MAX_NAME ? (int)length : MAX_NAME, in->at, wanted);
    append_foreign_hint(in->at);
    return KILN_ERROR_SPEC;
}

/* Makes room for one more item. The capacity is the count rounded up to a power of two. */
static void *grow(void *items, int count, size_t size) {
    if (count & (count - 1)) return items;
    return realloc(items, (size_t)(count ? 2 * count : 1) * size);
}

static kiln_status append_node(expr_program *program, expr_node node, int *index) {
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

/* Each mention of a name counts as a node, though it adds none. */
static kiln_status count_node(parser *in, bool added) {
    in->first_node -= !added;
    if (in->program->node_count - in->first_node <= MAX_EXPR_NODES) return KILN_OK;
    return FAIL(KILN_ERROR_SPEC, "the expression passes the limit of %d nodes", MAX_EXPR_NODES);
}

static kiln_status add_node(parser *in, expr_node node, int *index) {
    TRY(append_node(in->program, node, index));
    return count_node(in, true);
}

bool expr_is_condition(const expr_node *call, int argument) {
    const typing kind = call->function->typing;
    return kind == TYPING_LOGIC || (kind == TYPING_SELECT && argument == 0);
}

bool expr_works_on_integers(const expr_program *program, const expr_node *call) {
    for (int i = 0; i < call->function->arity; i++)
        if (!expr_is_condition(call, i) && !program->nodes[call->arguments[i]].integer)
            return false;
    return call->function->whole != NULL;
}

void expr_mark_sources(const expr_program *program, bool through_rows, bool *marked) {
    for (int i = program->node_count - 1; i >= 0; i--) {
        const expr_node *node = &program->nodes[i];
        if (!marked[i] || (expr_is_row_call(node) && !through_rows)) continue;
        for (int j = 0; j < expr_arity(node); j++) marked[node->arguments[j]] = true;
    }
}

static kiln_status add_call(parser *in, const expr_function *function, const int *arguments,
                            int *index) {
    expr_node node = {.kind = NODE_CALL, .function = function};
    memcpy(node.arguments, arguments, sizeof *arguments * (size_t)function->arity);
    node.integer = function->typing == TYPING_COMPARE || expr_works_on_integers(in->program, &node);
    return add_node(in, node, index);
}

static kiln_status add_operator(parser *in, const char *symbol, const int *arguments, int *index) {
    return add_call(in, expr_function_find(symbol, strlen(symbol)), arguments, index);
}

static kiln_status parse_binary(parser *in, int precedence, int *root);

static kiln_status parse_literal(parser *in, int *root) {
    const char *const digits = "0123456789";
    const char *end = in->at + strspn(in->at, digits), *const whole_end = end;
    if (*end == '.') end += 1 + strspn(end + 1, digits);
    if (*end == 'e' || *end == 'E') {
        const char *exponent = end + 1 + (end[1] == '+' || end[1] == '-');
        if (is_digit(*exponent)) end = exponent + strspn(exponent, digits);
    }
    if (is_letter(*end) || *end == '.')
        return FAIL(KILN_ERROR_SPEC, "malformed number: write it like 2, 0.5 or 1e-5");
    expr_node node = {.kind = NODE_LITERAL, .number = parse_number(in->at, NULL)};
    if (isinf(node.number)) return FAIL(KILN_ERROR_SPEC, "the number is too large; write inf");
    if (end == whole_end) {
        errno = 0;
        node.whole = strtoll(in->at, NULL, 10);
        node.integer = errno == 0;
    }
    in->at = end;
    return add_node(in, node, root);
}

static kiln_status unknown_function(const char *name, const char *at) {
    error_set("unknown function \"%s\"", name);
    suggestion guess = {.typed = name};
    for (const expr_function *function = expr_functions; function->name; function++)
        if (is_letter(function->name[0])) suggestion_offer(&guess, function->name);
    if (!append_foreign_hint(at)) suggestion_append(&guess);
    return KILN_ERROR_SPEC;
}

/* `in` stands after the opening parenthesis, and `start` at the name. */
static kiln_status parse_call(parser *in, const char *name, const char *start, int *root) {
    const expr_function *function = expr_function_find(name, strlen(name));
    if (!function) {
        in->at = start;
        return unknown_function(name, start);
    }
    if (function->typing == TYPING_ROW && !in->program->has_rows) {
        in->at = start;
        return FAIL(KILN_ERROR_SPEC, "%s needs \"family\": \"rowwise\"", name);
    }
    int arguments[MAX_ARITY] = {0}, count = 0;
    for (bool more = !take(in, ')'); more; count++) {
        int argument;
        TRY(parse_binary(in, 0, &argument));
        if (count < MAX_ARITY) arguments[count] = argument;
        more = take(in, ',');
        if (!more && !take(in, ')')) return unexpected(in, "\",\" or \")\"");
    }
    if (count != function->arity) {
        in->at = start;
        return FAIL(KILN_ERROR_SPEC, "%s takes %d argument%s, got %d", name, function->arity,
                    function->arity == 1 ? "" : "s", count);
    }
    return add_call(in, function, arguments, root);
}

static int find_name(const expr_program *program, const char *name) {
    for (int i = 0; i < program->name_count; i++)
        if (strcmp(program->names[i].name, name) == 0) return program->names[i].node;
    return -1;
}

static kiln_status unknown_name(const expr_program *program, const char *name) {
    if (expr_function_find(name, strlen(name)))
        return FAIL(KILN_ERROR_SPEC, "\"%s\" is a function: want \"(\" after it", name);
    error_set("unknown name \"%s\"", name);
    suggestion guess = {.typed = name};
    for (int i = 0; i < program->name_count; i++) suggestion_offer(&guess, program->names[i].name);
    for (size_t i = 0; i < COUNT_OF(constants); i++) suggestion_offer(&guess, constants[i].name);
    if (!suggestion_append(&guess))
        for (int i = 0; i < program->name_count; i++)
            error_append("%s%s", i ? ", " : "; known: ", program->names[i].name);
    return KILN_ERROR_SPEC;
}

static kiln_status parse_word(parser *in, int *root) {
    const char *const start = in->at;
    const size_t length = word_length(start);
    if (length > MAX_NAME)
        return FAIL(KILN_ERROR_SPEC, "a name has at most %d characters", MAX_NAME);
    char name[MAX_NAME + 1] = "";
    memcpy(name, start, length);
    in->at += length;
    if (take(in, '(')) return parse_call(in, name, start, root);
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        if (strcmp(name, constants[i].name) == 0)
            return add_node(in, (expr_node){.number = constants[i].value}, root);
    *root = find_name(in->program, name);
    if (*root >= 0) return count_node(in, false);
    in->at = start;
    return unknown_name(in->program, name);
}

static kiln_status parse_unary(parser *in, int *root);

static kiln_status parse_operand(parser *in, int *root) {
    if (take(in, '+')) return parse_unary(in, root);
    if (take(in, '-') || take(in, '!')) {
        const char *symbol = in->at[-1] == '-' ? "-x" : "!";
        int argument[MAX_ARITY] = {0};
        TRY(parse_unary(in, argument));
        return add_operator(in, symbol, argument, root);
    }
    if (take(in, '(')) {
        TRY(parse_binary(in, 0, root));
        return take(in, ')') ? KILN_OK : unexpected(in, "\")\"");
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
    if (starts_with(in->at, "**") || starts_with(in->at, "//")) return -1;
    for (size_t i = 0; i < COUNT_OF(operators); i++)
        if (starts_with(in->at, operators[i].symbol)) return (int)i;
    return -1;
}

/* Takes the operators that bind tighter than `precedence`. */
static kiln_status parse_binary(parser *in, int precedence, int *root) {
    TRY(parse_unary(in, root));
    for (int i = next_operator(in); i >= 0 && operators[i].precedence > precedence;
         i = next_operator(in)) {
        in->at += strlen(operators[i].symbol);
        int arguments[MAX_ARITY] = {*root};
        TRY(parse_binary(in, operators[i].precedence, &arguments[1]));
        TRY(add_operator(in, operators[i].symbol, arguments, root));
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

kiln_status expr_add_name(expr_program *program, const char *name, int node) {
    TRY(expr_check_name(name));
    if (find_name(program, name) >= 0)
        return FAIL(KILN_ERROR_SPEC, "the name \"%s\" is taken", name);
    expr_name *names = grow(program->names, program->name_count, sizeof *names);
    if (!names) return FAIL_MEMORY();
    program->names = names;
    names[program->name_count++] = (expr_name){name, node};
    return KILN_OK;
}

kiln_status expr_add_variable(expr_program *program, const char *name, int variable, bool integer) {
    int node;
    TRY(append_node(program,
                    (expr_node){.kind = NODE_VARIABLE, .integer = integer, .variable = variable},
                    &node));
    return expr_add_name(program, name, node);
}

void expr_free(expr_program *program) {
    free(program->nodes);
    free(program->names);
    *program = (expr_program){0};
}
