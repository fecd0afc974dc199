/* The outputs of kiln run: where they go, and putting them there. */
#include "run.h"

#include <string.h>
#include <sys/stat.h>

#define SAFETENSORS ".safetensors"

location split_location(const char *text) {
    const char *found = strcasestr(text, SAFETENSORS ":");
    if (!found) return (location){text, NULL};
    const char *colon = found + strlen(SAFETENSORS);
    return (location){format_string("%.*s", (int)(colon - text), text), colon + 1};
}

static bool is_safetensors(const operand *output) {
    return strcasecmp(extension_of(output->output.path), SAFETENSORS) == 0;
}

static const char *stored_name(const operand *output) {
    return output->output.tensor_name ? output->output.tensor_name : output->info.name;
}

static bool goes_to(const operand *output, const char *path) {
    return output->output.path && same_place(output->output.path, path);
}

static bool is_printed(const operand *each) {
    const bool in_call = !each->info.optional || each->shape || each->typed;
    return is_written(each) && in_call && !each->output.path;
}

static outcome check_not_shared(const call *work, const operand *output) {
    const char *path = output->output.path;
    if (same_place(path, "/dev/null")) return DONE;
    bool prints = work->asked->given[OPTION_JSON];
    for (operand *other = work->operands; other < work->end; other++) {
        prints |= is_printed(other);
        if (other == output || !goes_to(other, path)) continue;
        if (!is_safetensors(output))
            return MISUSE("%s and %s both go to %s, and a .npy file holds one tensor",
                          output->info.name, other->info.name, path);
        if (strcmp(stored_name(other), stored_name(output)) == 0)
            return MISUSE("%s and %s both go to %s:%s", output->info.name, other->info.name, path,
                          stored_name(output));
    }
    if (prints && is_stdout(path))
        return MISUSE("%s is standard output, where the printed results go too", path);
    return DONE;
}

static bool writes_tensor(const call *work, const char *path, const char *name) {
    for (operand *output = work->operands; output < work->end; output++)
        if (goes_to(output, path) && strcmp(stored_name(output), name) == 0) return true;
    return false;
}

/* -o out=model.safetensors:x looks as if it changed one tensor, and would drop all the others. */
static outcome check_nothing_is_dropped(const call *work, const char *path) {
    struct stat facts;
    kiln_file *old;
    if (stat(path, &facts) != 0 || !S_ISREG(facts.st_mode) || kiln_file_open(path, &old) != KILN_OK)
        return DONE;
    outcome result = DONE;
    for (size_t i = 0; result == DONE && kiln_file_tensor_name(old, i); i++) {
        const char *name = kiln_file_tensor_name(old, i);
        if (!writes_tensor(work, path, name))
            result = FAIL("%s is written as a whole, which would drop its tensor \"%.200s\"; "
                          "remove the file or choose another",
                          path, name);
    }
    kiln_file_close(old);
    return result;
}

outcome check_destinations(call *work) {
    for (operand *output = work->operands; output < work->end; output++) {
        const char *path = output->output.path;
        if (!path) continue;
        TRY(checked(kiln_check_writable(path)));
        /* With no extension it is .npy, so that /dev/stdout and pipes work. */
        const char *extension = extension_of(path);
        const bool unnamed = output->output.tensor_name && !output->output.tensor_name[0];
        if (is_safetensors(output) ? unnamed : extension[0] && strcasecmp(extension, ".npy") != 0)
            return MISUSE("-o %s: want x.npy, x.safetensors or x.safetensors:TENSOR, and got %s%s",
                          output->info.name, path, unnamed ? ":" : "");
        TRY(check_not_shared(work, output));
        if (is_safetensors(output)) TRY(check_nothing_is_dropped(work, path));
    }
    return DONE;
}

/* The first output of a safetensors file writes all that go there. */
static outcome write_output(const call *work, const operand *output) {
    const char *path = output->output.path;
    if (!is_safetensors(output)) return checked(kiln_write_npy(path, &output->host));
    kiln_arg *tensors = allocate(work->info.operand_count, sizeof *tensors);
    size_t count = 0;
    for (operand *other = work->operands; other < work->end; other++) {
        if (!goes_to(other, path)) continue;
        if (other < output) return DONE;
        tensors[count++] = (kiln_arg)KILN_TENSOR(stored_name(other), &other->host);
    }
    return checked(kiln_write_safetensors(path, tensors, count));
}

static void print_as_json(const call *work) {
    cJSON *report = cJSON_CreateObject();
    cJSON_AddStringToObject(report, "spec", work->asked->words.items[0]);
    cJSON_AddStringToObject(report, "device", describe_context(work->context).device);
    cJSON *outputs = cJSON_AddObjectToObject(report, "outputs");
    for (operand *output = work->operands; output < work->end; output++) {
        if (!is_written(output) || !has_tensor(output)) continue;
        cJSON *entry = cJSON_AddObjectToObject(outputs, output->info.name);
        cJSON_AddStringToObject(entry, "dtype", kiln_dtype_name(output->host.dtype));
        cJSON_AddRawToObject(entry, "shape", shape_text(&output->host));
        if (is_printed(output)) {
            cJSON_AddRawToObject(entry, "values", tensor_json(&output->host));
            continue;
        }
        cJSON_AddStringToObject(entry, "file", output->output.path);
        if (is_safetensors(output)) cJSON_AddStringToObject(entry, "tensor", stored_name(output));
    }
    print_json(report);
}

outcome deliver_outputs(const call *work) {
    for (operand *output = work->operands; output < work->end; output++)
        if (output->output.path) TRY(write_output(work, output));
    if (work->asked->given[OPTION_JSON]) {
        print_as_json(work);
        return DONE;
    }
    for (operand *output = work->operands; output < work->end; output++) {
        if (!is_printed(output)) continue;
        printf("%s: %s %s\n", output->info.name, kiln_dtype_name(output->host.dtype),
               shape_text(&output->host));
        print_tensor(&output->host);
    }
    return DONE;
}
