/* Contexts and ops, as the options ask. */
#include "cli.h"

#include <string.h>

static void (*diverted)(const char *line);

void divert_log(void (*listener)(const char *line)) { diverted = listener; }

static void log_message(void *user, kiln_log_level level, const char *message) {
    const request *asked = user;
    if (level == KILN_LOG_DEBUG && !asked->given[OPTION_VERBOSE]) return;
    const char *prefix = level == KILN_LOG_WARNING ? "warning: " : "";
    if (diverted)
        diverted(format_string("%s%s", prefix, message));
    else
        say("%s%s", prefix, message);
}

kiln_status open_context(const request *asked, const char *device, kiln_context **context) {
    const kiln_options options = {.size = sizeof options,
                                  .device = device,
                                  .cache_dir = asked->cache,
                                  .log = log_message,
                                  .log_user = (void *)asked,
                                  .strict = asked->given[OPTION_STRICT]};
    return kiln_open(&options, context);
}

outcome open_gpu_or(const request *asked, const char *fallback, kiln_context **context) {
    const kiln_status status = open_context(asked, asked->device, context);
    if (status != KILN_ERROR_NO_DEVICE || asked->device) return checked(status);
    say("no GPU, so using %s (%s)", strcmp(fallback, "cpu") == 0 ? "the CPU device" : fallback,
        kiln_last_error());
    return checked(open_context(asked, fallback, context));
}

outcome refuse_cpu(const request *asked, const char *need) {
    if (!asked->device || strcmp(asked->device, "cpu") != 0) return DONE;
    return MISUSE("--device cpu: %s needs a GPU %s", asked->command, need);
}

outcome open_gpu(const request *asked, const char *need, kiln_context **context) {
    TRY(refuse_cpu(asked, need));
    const kiln_status status = open_context(asked, asked->device, context);
    if (status != KILN_ERROR_NO_DEVICE) return checked(status);
    return FAIL("%s needs a GPU %s (%s)", asked->command, need, kiln_last_error());
}

outcome open_target(const request *asked, size_t index, const char *fallback,
                    kiln_context **context) {
    if (asked->archs.count) return checked(open_context(asked, asked->archs.items[index], context));
    if (fallback && !asked->device) return open_gpu_or(asked, fallback, context);
    return open_gpu(asked, "or --arch, to know the target", context);
}

kiln_status load_op(const request *asked, kiln_context *context, const char *spec, kiln_op **op) {
    const char *overrides =
        asked->overrides ? keep(cJSON_PrintUnformatted(asked->overrides)) : NULL;
    return kiln_op_load(context, spec, overrides, op);
}

/* Describing fails only for a NULL object, a wrong size or an index past the end. */

kiln_context_info describe_context(kiln_context *context) {
    kiln_context_info info = {.size = sizeof info};
    kiln_context_describe(context, &info);
    return info;
}

kiln_op_info describe_op(const kiln_op *op) {
    kiln_op_info info = {.size = sizeof info};
    kiln_op_describe(op, &info);
    return info;
}

kiln_operand_info describe_operand(const kiln_op *op, size_t index) {
    kiln_operand_info info = {.size = sizeof info};
    kiln_op_operand(op, index, &info);
    return info;
}
