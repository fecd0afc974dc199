/* kiln list and kiln check: what specs say, with no GPU and no compiler. */
#include "cli.h"

#include <math.h>
#include <string.h>

static const char *const role_names[] = {
    [KILN_ROLE_INPUT] = "input",
    [KILN_ROLE_OUTPUT] = "output",
    [KILN_ROLE_IN_PLACE] = "in-place",
    [KILN_ROLE_SCALAR] = "scalar",
};

static bool has_default(const kiln_operand_info *operand) {
    return operand->role == KILN_ROLE_SCALAR && operand->optional && !isnan(operand->default_value);
}

static cJSON *op_as_json(const kiln_op *op) {
    const kiln_op_info info = describe_op(op);
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "name", info.name);
    cJSON_AddStringToObject(json, "family", info.family);
    cJSON_AddStringToObject(json, "description", info.description);
    add_dtypes(json, "dtypes", info.dtypes);
    cJSON *operands = cJSON_AddArrayToObject(json, "operands");
    for (size_t i = 0; i < info.operand_count; i++) {
        const kiln_operand_info operand = describe_operand(op, i);
        cJSON *entry = add_object(operands);
        cJSON_AddStringToObject(entry, "name", operand.name);
        cJSON_AddStringToObject(entry, "role", role_names[operand.role]);
        cJSON_AddBoolToObject(entry, "optional", operand.optional);
        if (operand.role != KILN_ROLE_SCALAR)
            add_dtypes(entry, "dtypes", operand.dtypes ? operand.dtypes : info.dtypes);
        if (has_default(&operand))
            cJSON_AddRawToObject(entry, "default", number_text(operand.default_value, true));
    }
    return json;
}

static const char *operand_details(const kiln_operand_info *operand) {
    if (has_default(operand))
        return format_string("default %s", number_text(operand->default_value, false));
    if (operand->role == KILN_ROLE_SCALAR) return operand->optional ? "optional" : "required";
    return format_string("%s%s",
                         operand->dtypes ? dtypes_text(operand->dtypes) : "the call's dtype",
                         operand->optional ? "; optional" : "");
}

static int wider(int width, const char *string) {
    return (int)strlen(string) > width ? (int)strlen(string) : width;
}

static void print_op(const kiln_op *op) {
    const kiln_op_info info = describe_op(op);
    printf("%s%s%s\nfamily: %s\ndtypes: %s\noperands:\n", info.name,
           info.description[0] ? ": " : "", info.description, info.family,
           dtypes_text(info.dtypes));
    int width = 0;
    for (size_t i = 0; i < info.operand_count; i++)
        width = wider(width, describe_operand(op, i).name);
    for (size_t i = 0; i < info.operand_count; i++) {
        const kiln_operand_info operand = describe_operand(op, i);
        printf("  %-*s  %-8s  %s\n", width, operand.name, role_names[operand.role],
               operand_details(&operand));
    }
}

static outcome list_one(const request *asked, kiln_context *context) {
    kiln_op *op;
    TRY(checked(load_op(asked, context, asked->words.items[0], &op)));
    if (asked->given[OPTION_JSON])
        print_json(op_as_json(op));
    else
        print_op(op);
    kiln_op_free(op);
    return DONE;
}

/* An override may suit only some built-ins, so a failure does not end the list. */
static outcome list_all(const request *asked, kiln_context *context) {
    cJSON *ops = asked->given[OPTION_JSON] ? cJSON_CreateArray() : NULL;
    outcome result = DONE;
    int width = 0;
    for (size_t i = 0; kiln_builtin_name(i); i++) width = wider(width, kiln_builtin_name(i));
    for (size_t i = 0; kiln_builtin_name(i); i++) {
        kiln_op *op;
        if (load_op(asked, context, kiln_builtin_name(i), &op) != KILN_OK) {
            result = FAIL("%s: %s", kiln_builtin_name(i), kiln_last_error());
            continue;
        }
        const kiln_op_info info = describe_op(op);
        if (ops)
            cJSON_AddItemToArray(ops, op_as_json(op));
        else
            printf("%-*s  %-11s  %s\n", width, kiln_builtin_name(i), info.family, info.description);
        kiln_op_free(op);
    }
    if (ops) print_json(ops);
    return result;
}

outcome command_list(const request *asked) {
    kiln_context *context;
    TRY(checked(open_context(asked, "cpu", &context)));
    const outcome result = asked->words.count ? list_one(asked, context) : list_all(asked, context);
    kiln_close(context);
    return result;
}

outcome command_check(const request *asked) {
    spec_list specs = {0};
    TRY(gather_specs(asked, &specs));
    kiln_context *context;
    TRY(checked(open_context(asked, "cpu", &context)));
    cJSON *results = asked->given[OPTION_JSON] ? cJSON_CreateArray() : NULL;
    outcome result = DONE;
    for (size_t i = 0; i < specs.count; i++) {
        kiln_op *op;
        const char *problem = load_listed(asked, context, &specs.items[i], &op);
        if (results)
            add_result(results, specs.items[i].name, problem);
        else if (!problem)
            printf("%s: ok\n", specs.items[i].name);
        if (problem) {
            /* With no prefix, so that an editor can jump to the place. */
            fflush(stdout);
            fprintf(stderr, "%s\n", problem);
            result = FAILED;
        }
        kiln_op_free(op);
    }
    if (results) print_json(results);
    kiln_close(context);
    return result;
}
