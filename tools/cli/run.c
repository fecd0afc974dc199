/* kiln run: matches the command line to the op's operands, and launches it once. */
#include "run.h"

#include <string.h>

static bool is_input(const operand *each) { return each->info.role != KILN_ROLE_OUTPUT; }
static bool is_output(const operand *each) { return each->info.role == KILN_ROLE_OUTPUT; }

/* Among the operands that `fits` picks, which a message calls `kind`. */
static outcome find_operand(const call *work, const char *name, bool (*fits)(const operand *),
                            const char *kind, operand **found) {
    string_list names = {0};
    for (operand *each = work->operands; each < work->end; each++) {
        if (!fits(each)) continue;
        *found = each;
        if (strcmp(each->info.name, name) == 0) return DONE;
        list_add(&names, each->info.name);
    }
    return MISUSE("%s has no %s \"%s\"; it has %s", work->info.name, kind, name,
                  names.count ? list_join(&names, ", ") : "none");
}

static outcome match_input(call *work, const char *word) {
    assignment parts;
    if (!split_assignment(word, &parts) || !parts.value[0])
        return MISUSE("%s: want NAME=FILE or NAME=NUMBER; `kiln list %s` gives the names", word,
                      work->asked->words.items[0]);
    for (operand *each = work->operands; each < work->end; each++)
        if (is_output(each) && strcmp(each->info.name, parts.name) == 0)
            return MISUSE("%s is an output, so write -o %s", parts.name, word);
    operand *input;
    TRY(find_operand(work, parts.name, is_input, "input", &input));
    if (input->typed) return MISUSE("%s is given twice", parts.name);
    input->typed = parts.value;
    return DONE;
}

static outcome match_operands(call *work) {
    const request *asked = work->asked;
    operand *output;
    for (size_t i = 1; i < asked->words.count; i++) TRY(match_input(work, asked->words.items[i]));
    for (size_t i = 0; i < asked->output_count; i++) {
        TRY(find_operand(work, asked->outputs[i].name, is_written, "output", &output));
        if (output->output.path) return MISUSE("-o %s is given twice", output->info.name);
        output->output = split_location(asked->outputs[i].value);
    }
    for (size_t i = 0; i < asked->shape_count; i++) {
        TRY(find_operand(work, asked->shapes[i].name, is_output, "output for --shape", &output));
        output->shape = &asked->shapes[i];
    }
    return DONE;
}

static outcome check_complete(const call *work) {
    string_list missing = {0};
    const operand *first_output = NULL;
    bool shaped = work->asked->shape_count > 0;
    for (operand *each = work->operands; each < work->end; each++) {
        shaped |= is_read(each) && each->typed;
        if (is_output(each) && !first_output) first_output = each;
        if (is_output(each) || each->typed || (each->info.optional && !each->output.path)) continue;
        list_add(&missing,
                 format_string("%s=%s", each->info.name, is_read(each) ? "FILE" : "NUMBER"));
    }
    if (missing.count) return MISUSE("%s needs %s", work->info.name, list_join(&missing, " "));
    if (!shaped && first_output)
        return MISUSE("%s has no tensor input to take a shape from, so give one such as "
                      "--shape %s=4x8",
                      work->info.name, first_output->info.name);
    return DONE;
}

/* Every operand that the call has so far, with the tensors on the device. */
static size_t gather_args(const call *work, kiln_arg *args) {
    size_t count = 0;
    for (operand *each = work->operands; each < work->end; each++) {
        if (has_tensor(each))
            args[count++] = (kiln_arg)KILN_TENSOR(each->info.name, &each->device);
        else if (each->typed)
            args[count++] = (kiln_arg)KILN_SCALAR(each->info.name, each->scalar);
    }
    return count;
}

static bool inputs_share_dtype(const call *work) {
    for (const operand *each = work->operands; each < work->end; each++)
        if (!is_output(each) && has_tensor(each) && !each->info.dtypes) return true;
    return false;
}

/* An output that --shape names keeps the dtype that the inputs imply, where they imply one. */
static kiln_dtype shaped_dtype(const call *work, const operand *output, kiln_arg *args) {
    kiln_tensor usual;
    if (inputs_share_dtype(work) &&
        kiln_infer(work->op, args, gather_args(work, args), output->info.name, &usual) == KILN_OK)
        return usual.dtype;
    return output->info.dtypes ? first_dtype(output->info.dtypes) : work->dtype;
}

/* Describes every tensor of the call, with no data yet on the device. */
static outcome shape_tensors(call *work, kiln_arg *args) {
    for (operand *each = work->operands; each < work->end; each++) {
        each->device = each->host;
        each->device.data = NULL;
    }
    for (operand *each = work->operands; each < work->end; each++) {
        if (!each->shape) continue;
        TRY(checked(kiln_tensor_init(&each->host, NULL, shaped_dtype(work, each, args),
                                     each->shape->rank, each->shape->extents)));
        each->device = each->host;
    }
    const size_t count = gather_args(work, args);
    for (operand *each = work->operands; each < work->end; each++) {
        if (!is_output(each) || each->shape || (each->info.optional && !each->output.path))
            continue;
        TRY(checked(kiln_infer(work->op, args, count, each->info.name, &each->host)));
        /* When no input shares the call's dtype, the library cannot know of --dtype. */
        if (work->asked->dtypes && !each->info.dtypes && !inputs_share_dtype(work))
            each->host.dtype = work->dtype;
        each->device = each->host;
    }
    return DONE;
}

static outcome launch(call *work) {
    kiln_context *context = work->context;
    kiln_arg *args = allocate(work->info.operand_count, sizeof *args);
    TRY(shape_tensors(work, args));
    const size_t count = gather_args(work, args);
    /* Refuses a bad call, and compiles, before anything large is copied. */
    TRY(checked(kiln_prepare(work->op, args, count, NULL)));
    for (operand *each = work->operands; each < work->end; each++) {
        const size_t bytes = kiln_tensor_bytes(&each->host);
        if (bytes == 0) continue;
        TRY(checked(kiln_alloc(context, bytes, &each->device.data)));
        if (is_read(each))
            TRY(checked(kiln_copy(context, each->device.data, each->host.data, bytes, NULL)));
    }
    TRY(checked(kiln_launch(work->op, args, count, NULL)));
    for (operand *each = work->operands; each < work->end; each++) {
        const size_t bytes = kiln_tensor_bytes(&each->host);
        if (bytes == 0 || !is_written(each)) continue;
        each->host.data = allocate(bytes, 1); /* never the input file's own bytes */
        TRY(checked(kiln_copy(context, each->host.data, each->device.data, bytes, NULL)));
    }
    return checked(kiln_synchronize(context, NULL));
}

static outcome load_and_run(call *work) {
    TRY(checked(load_op(work->asked, work->context, work->asked->words.items[0], &work->op)));
    work->info = describe_op(work->op);
    work->operands = allocate(work->info.operand_count, sizeof *work->operands);
    work->end = work->operands + work->info.operand_count;
    for (size_t i = 0; i < work->info.operand_count; i++)
        work->operands[i].info = describe_operand(work->op, i);
    TRY(match_operands(work));
    TRY(check_complete(work));
    TRY(check_destinations(work));
    TRY(read_inputs(work));
    TRY(launch(work));
    return deliver_outputs(work);
}

outcome command_run(const request *asked) {
    call work = {.asked = asked};
    TRY(require_one_dtype(asked));
    TRY(open_gpu_or(asked, "cpu", &work.context));
    const outcome result = load_and_run(&work);
    for (size_t i = 0; i < work.info.operand_count; i++) {
        kiln_free(work.context, work.operands[i].device.data);
        kiln_file_close(work.operands[i].file);
    }
    kiln_op_free(work.op);
    kiln_close(work.context);
    return result;
}
