/* The inputs of kiln run: reading them, and bringing them to dtypes that the op takes. */
#include "run.h"

#include <string.h>
#include <sys/stat.h>

static bool is_file(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && !S_ISDIR(facts.st_mode);
}

/* A path and a tensor's name may both hold colons, so the files that exist decide. */
static location locate(const char *text) {
    if (is_file(text)) return (location){text, NULL};
    for (const char *colon = text; (colon = strchr(colon, ':')); colon++) {
        const char *path = format_string("%.*s", (int)(colon - text), text);
        if (is_file(path)) return (location){path, colon + 1};
    }
    return split_location(text);
}

static bool has_tensor_named(const kiln_file *file, const char *name) {
    for (size_t i = 0; kiln_file_tensor_name(file, i); i++)
        if (strcmp(kiln_file_tensor_name(file, i), name) == 0) return true;
    return false;
}

static outcome read_file(operand *input) {
    const char *name = input->info.name;
    location from = locate(input->typed);
    if (kiln_file_open(from.path, &input->file) != KILN_OK)
        return FAIL("%s: %s", name, kiln_last_error());
    if (!from.tensor_name && has_tensor_named(input->file, name)) from.tensor_name = name;
    if (kiln_file_tensor_as_stored(input->file, from.tensor_name, &input->host) == KILN_OK)
        return DONE;
    say("%s: %s", name, kiln_last_error());
    if (!from.tensor_name && kiln_file_tensor_name(input->file, 1))
        say("choose one with %s=%s:TENSOR", name, from.path);
    return FAILED;
}

/* The call's dtype, unless it has its own. */
static uint64_t dtypes_of(const call *work, const operand *input) {
    return input->info.dtypes ? input->info.dtypes : KILN_DTYPE_BIT(work->dtype);
}

static bool takes_integers(const call *work, const operand *input) {
    return !kiln_dtype_is_floating(first_dtype(dtypes_of(work, input)));
}

/* Typed numbers rather than a file. */
static bool is_literal(const char *typed) {
    double number;
    return parse_number(typed, &number) || (typed[0] == '[' && !is_file(locate(typed).path));
}

static outcome read_input(const call *work, operand *input) {
    const char *name = input->info.name, *typed = input->typed;
    const bool is_number = parse_number(typed, &input->scalar);
    if (input->info.role == KILN_ROLE_SCALAR)
        return is_number ? DONE
                         : MISUSE("%s=%s: %s is a scalar, so want a number", name, typed, name);
    if (is_literal(typed))
        return parse_literal(name, typed, takes_integers(work, input), &input->host);
    return read_file(input);
}

static kiln_dtype usual_dtype(uint64_t dtypes) {
    return !dtypes || dtypes & KILN_DTYPE_BIT(KILN_F32) ? KILN_F32 : first_dtype(dtypes);
}

/* With no --dtype the files decide, and nothing is rounded unasked. Typed numbers follow. */
static outcome dtype_from_files(call *work) {
    const char *advice =
        format_string("pass --dtype with one of %s to convert", dtypes_text(work->info.dtypes));
    const operand *first = NULL;
    for (operand *input = work->operands; input < work->end; input++) {
        if (!input->file || input->info.dtypes) continue;
        const char *holds = kiln_dtype_name(input->host.dtype);
        if (!(work->info.dtypes & KILN_DTYPE_BIT(input->host.dtype)))
            return FAIL("%s is %s, which %s does not take; %s it", input->info.name, holds,
                        work->info.name, advice);
        if (!first) first = input;
        if (input->host.dtype != first->host.dtype)
            return FAIL("%s is %s and %s is %s, but they must share a dtype; %s them",
                        first->info.name, kiln_dtype_name(first->host.dtype), input->info.name,
                        holds, advice);
    }
    work->dtype = first ? first->host.dtype : usual_dtype(work->info.dtypes);
    return DONE;
}

static outcome converted(const kiln_tensor *from, kiln_dtype dtype, kiln_tensor *to) {
    *to = *from;
    to->dtype = dtype;
    to->data = allocate(kiln_tensor_bytes(to), 1);
    return checked(kiln_tensor_convert(from, to));
}

/* An id or a mask that changed on the way would be a wrong answer, so every value must fit. */
static outcome convert_integers(operand *input, uint64_t taken) {
    const kiln_tensor held = input->host;
    const char *name = input->info.name;
    if (kiln_dtype_is_floating(held.dtype))
        return FAIL("%s is %s, and must be of a whole-number type: %s", name,
                    kiln_dtype_name(held.dtype), dtypes_text(taken));
    const size_t bytes = kiln_tensor_bytes(&held);
    for (uint64_t left = taken; left; left &= left - 1) {
        kiln_tensor back;
        TRY(converted(&held, first_dtype(left), &input->host));
        TRY(converted(&input->host, held.dtype, &back));
        if (memcmp(back.data, held.data, bytes) == 0) return DONE;
    }
    return FAIL("%s has values that do not fit its type: %s", name, dtypes_text(taken));
}

static outcome convert_input(const call *work, operand *input) {
    const kiln_tensor held = input->host;
    uint64_t taken = dtypes_of(work, input);
    /* An operand that takes both has the call's arithmetic type. */
    if (taken == (KILN_DTYPE_BIT(KILN_F32) | KILN_DTYPE_BIT(KILN_F64)))
        taken = KILN_DTYPE_BIT(work->dtype == KILN_F64 ? KILN_F64 : KILN_F32);
    if (taken & KILN_DTYPE_BIT(held.dtype)) return DONE;
    if (takes_integers(work, input)) return convert_integers(input, taken);
    const kiln_dtype dtype = usual_dtype(taken);
    if (input->file && input->info.dtypes)
        say("converting %s from %s to %s, which the spec gives it", input->info.name,
            kiln_dtype_name(held.dtype), kiln_dtype_name(dtype));
    return converted(&held, dtype, &input->host);
}

outcome read_inputs(call *work) {
    uint64_t dtypes;
    TRY(reported(call_dtypes(work->asked, work->op, &dtypes)));
    for (operand *input = work->operands; input < work->end; input++)
        if (input->typed && !is_literal(input->typed)) TRY(read_input(work, input));
    if (dtypes)
        work->dtype = first_dtype(dtypes);
    else
        TRY(dtype_from_files(work));
    for (operand *input = work->operands; input < work->end; input++)
        if (input->typed && is_literal(input->typed)) TRY(read_input(work, input));
    for (operand *input = work->operands; input < work->end; input++)
        if (has_tensor(input)) TRY(convert_input(work, input));
    return DONE;
}
