/* kiln verify and kiln bench: the two commands that only a GPU can carry out. */
#include "cli.h"

#include <inttypes.h>

static cJSON *start_report(const kiln_context_info *gpu) {
    cJSON *report = cJSON_CreateObject();
    cJSON_AddStringToObject(report, "device", gpu->device);
    cJSON_AddStringToObject(report, "gpu", gpu->device_name);
    cJSON_AddStringToObject(report, "arch", gpu->arch);
    return report;
}

static void finish_report(const request *asked, cJSON *report) {
    if (asked->given[OPTION_JSON])
        print_json(report);
    else
        cJSON_Delete(report);
}

/* ---- verify ---------------------------------------------------------------------------------- */

static kiln_status verify_op(const request *asked, kiln_op *op, const workload_list *workloads,
                             kiln_verify_result *total) {
    for (size_t i = 0; i == 0 || i < workloads->count; i++) {
        const kiln_verify_options options = {.size = sizeof options,
                                             .dtypes = asked->dtypes,
                                             .seed = asked->seed,
                                             .workload =
                                                 workloads->count ? workloads->items[i] : NULL};
        kiln_verify_result counts = {.size = sizeof counts};
        const kiln_status status = kiln_verify(op, &options, &counts);
        if (status != KILN_OK) return status;
        total->calls += counts.calls;
        total->elements += counts.elements;
    }
    return KILN_OK;
}

static outcome verify_spec(const request *asked, kiln_context *context,
                           const struct listed_spec *spec, cJSON *results) {
    kiln_op *op = NULL;
    workload_list workloads = {0};
    kiln_verify_result counts = {0};
    const char *problem = load_listed(asked, context, spec, &op);
    if (!problem && names_workloads(asked)) problem = load_workloads(asked, op, &workloads);
    if (!problem) problem = problem_of(verify_op(asked, op, &workloads, &counts));
    const outcome result = reported(problem);
    cJSON *entry = add_result(results, spec->name, problem);
    free_workloads(&workloads);
    kiln_op_free(op);

    const char *verdict = "failed";
    if (result == DONE) {
        cJSON_AddNumberToObject(entry, "calls", (double)counts.calls);
        cJSON_AddNumberToObject(entry, "elements", (double)counts.elements);
        verdict = format_string("ok, %" PRIu64 " call%s, %" PRIu64 " element%s", counts.calls,
                                plural(counts.calls), counts.elements, plural(counts.elements));
    }
    if (!asked->given[OPTION_JSON]) printf("%s: %s\n", spec->name, verdict);
    fflush(stdout);
    return result;
}

outcome command_verify(const request *asked) {
    spec_list specs = {0};
    TRY(gather_specs(asked, &specs));
    kiln_context *context;
    TRY(open_gpu(asked, "to check against the CPU reference", &context));
    const kiln_context_info gpu = describe_context(context);
    if (!asked->given[OPTION_JSON]) say("verifying on %s, %s", gpu.device, gpu.device_name);
    cJSON *report = start_report(&gpu), *results = cJSON_AddArrayToObject(report, "results");
    size_t failures = 0;
    for (size_t i = 0; i < specs.count; i++)
        failures += verify_spec(asked, context, &specs.items[i], results) != DONE;
    finish_report(asked, report);
    kiln_close(context);
    return failures ? FAIL("%zu of %zu failed", failures, specs.count) : DONE;
}

/* ---- bench ----------------------------------------------------------------------------------- */

static kiln_status report_steps(const request *asked, kiln_op *op, const kiln_workload *workload,
                                cJSON *steps) {
    size_t count;
    const kiln_arg *args = kiln_workload_args(workload, &count);
    kiln_plan *plan = NULL;
    kiln_status status = kiln_plan_create(op, args, count, &plan);
    for (size_t i = 0; status == KILN_OK && i < kiln_plan_steps(plan); i++) {
        kiln_step_info step = {.size = sizeof step};
        status = kiln_plan_step(plan, i, &step);
        if (status != KILN_OK) break;
        add_step(steps, &step);
        if (!asked->given[OPTION_JSON]) printf("  %s\n", step_text(&step));
    }
    kiln_plan_free(plan);
    return status;
}

/* An amount a microsecond, in units of 10^12 a second. */
static double tera_rate(double amount, double microseconds) {
    return microseconds > 0 ? amount / microseconds / 1e6 : 0;
}

static outcome bench_workload(const request *asked, kiln_op *op, const kiln_workload *workload,
                              cJSON *results) {
    const char *call = kiln_workload_text(workload);
    kiln_bench_result timing = {.size = sizeof timing};
    const bool timed = kiln_bench(op, workload, &timing) == KILN_OK;
    cJSON *entry = add_result(results, asked->words.items[0], timed ? NULL : kiln_last_error());
    cJSON_AddStringToObject(entry, "workload", call);
    if (!timed) return FAIL("%s: %s", call, kiln_last_error());

    const double bandwidth = tera_rate(timing.bytes, timing.microseconds);
    const double arithmetic = tera_rate(timing.flops, timing.microseconds);
    cJSON_AddNumberToObject(entry, "microseconds", timing.microseconds);
    cJSON_AddNumberToObject(entry, "bytes", timing.bytes);
    cJSON_AddNumberToObject(entry, "flops", timing.flops);
    cJSON_AddNumberToObject(entry, "terabytes_per_second", bandwidth);
    cJSON_AddNumberToObject(entry, "teraflops_per_second", arithmetic);
    if (!asked->given[OPTION_JSON])
        printf("%s: %.2f us, %.4g %s\n", call, timing.microseconds,
               timing.flops > 0 ? arithmetic : bandwidth, timing.flops > 0 ? "TFLOP/s" : "TB/s");
    const outcome result =
        checked(report_steps(asked, op, workload, cJSON_AddArrayToObject(entry, "steps")));
    fflush(stdout);
    return result;
}

static outcome bench_workloads(const request *asked, kiln_context *context, kiln_op *op,
                               const workload_list *workloads) {
    const kiln_context_info gpu = describe_context(context);
    if (!asked->given[OPTION_JSON])
        printf("%s on %s (%s)\n", describe_op(op).name, gpu.device_name, gpu.arch);
    cJSON *report = start_report(&gpu), *results = cJSON_AddArrayToObject(report, "results");
    outcome result = DONE;
    for (size_t i = 0; i < workloads->count; i++)
        if (bench_workload(asked, op, workloads->items[i], results) != DONE) result = FAILED;
    finish_report(asked, report);
    return result;
}

outcome command_bench(const request *asked) {
    kiln_context *context;
    TRY(open_gpu(asked, "to time kernels on", &context));
    kiln_op *op = NULL;
    workload_list workloads = {0};
    outcome result = checked(load_op(asked, context, asked->words.items[0], &op));
    if (result == DONE) result = reported(load_workloads(asked, op, &workloads));
    if (result == DONE) result = bench_workloads(asked, context, op, &workloads);
    free_workloads(&workloads);
    kiln_op_free(op);
    kiln_close(context);
    return result;
}
