/* kiln emit: the source or PTX of the kernels that one call would run. */
#include "cli.h"

#include <inttypes.h>

static outcome emit_step(const request *asked, kiln_plan *plan, size_t index, cJSON *steps) {
    kiln_step_info step = {.size = sizeof step};
    TRY(checked(kiln_plan_step(plan, index, &step)));
    const char *code = step.source;
    if (asked->ptx) TRY(checked(kiln_plan_ptx(plan, index, &code)));
    if (steps) {
        cJSON *entry = add_step(steps, &step);
        cJSON_AddStringToObject(entry, asked->ptx ? "ptx" : "cuda", code);
        return DONE;
    }
    say("%s; grid %" PRIu32 "x%" PRIu32 "x%" PRIu32 ", %" PRIu32 " threads, %" PRIu64
        " bytes of shared memory",
        step_text(&step), step.grid[0], step.grid[1], step.grid[2], step.threads,
        step.shared_bytes);
    fputs(code, stdout);
    return DONE;
}

static outcome emit_workload(const request *asked, const char *arch, kiln_op *op,
                             const kiln_workload *workload) {
    size_t count;
    const kiln_arg *args = kiln_workload_args(workload, &count);
    kiln_plan *plan;
    TRY(checked(kiln_plan_create(op, args, count, &plan)));
    cJSON *report = NULL, *steps = NULL;
    if (asked->given[OPTION_JSON]) {
        report = cJSON_CreateObject();
        cJSON_AddStringToObject(report, "spec", asked->words.items[0]);
        cJSON_AddStringToObject(report, "arch", arch);
        cJSON_AddStringToObject(report, "workload", kiln_workload_text(workload));
        steps = cJSON_AddArrayToObject(report, "steps");
    } else {
        say("%s for %s: %s", describe_op(op).name, arch, kiln_workload_text(workload));
        if (kiln_plan_steps(plan) == 0) say("this call writes nothing, so it runs no kernel");
    }
    outcome result = DONE;
    for (size_t i = 0; i < kiln_plan_steps(plan) && result == DONE; i++)
        result = emit_step(asked, plan, i, steps);
    if (report && result == DONE)
        print_json(report);
    else
        cJSON_Delete(report);
    kiln_plan_free(plan);
    return result;
}

outcome command_emit(const request *asked) {
    TRY(require_one_dtype(asked));
    if (asked->workloads.count + asked->given[OPTION_SHAPE] > 1)
        return MISUSE("kiln emit takes one call: --shape options or one --workload");
    if (asked->archs.count > 1) return MISUSE("kiln emit takes one --arch");
    kiln_context *context;
    TRY(open_target(asked, 0, DEFAULT_ARCH, &context));
    kiln_op *op = NULL;
    workload_list workloads = {0};
    outcome result = checked(load_op(asked, context, asked->words.items[0], &op));
    if (result == DONE) result = reported(load_workloads(asked, op, &workloads));
    if (result == DONE)
        result = emit_workload(asked, describe_context(context).arch, op, workloads.items[0]);
    free_workloads(&workloads);
    kiln_op_free(op);
    kiln_close(context);
    return result;
}
