/* kiln tune. This process never opens the GPU, since it could not start a worker afterwards. */
#include "tuning.h"

static outcome check_usage(const request *asked, bool dry_run) {
    if (asked->archs.count > 1) return MISUSE("kiln tune takes one --arch");
    if (asked->archs.count && !dry_run)
        return MISUSE("--arch is for --dry-run: kernels can only be timed on the GPU itself");
    return refuse_cpu(asked, "to time kernels on, or --dry-run with --arch");
}

static outcome list_workloads(tuning *job, kiln_context *context) {
    kiln_op *op = NULL;
    workload_list workloads = {0};
    outcome result = checked(load_op(job->asked, context, job->asked->words.items[0], &op));
    if (result == DONE) result = reported(load_workloads(job->asked, op, &workloads));
    if (result == DONE) job->name = format_string("%s", describe_op(op).name);
    job->count = workloads.count;
    job->records = allocate(job->count, sizeof *job->records);
    for (size_t i = 0; i < job->count; i++)
        job->records[i].workload = format_string("%s", kiln_workload_text(workloads.items[i]));
    free_workloads(&workloads);
    kiln_op_free(op);
    return result;
}

static outcome plan_tuning(const request *asked, tuning *job) {
    const char *spec = asked->words.items[0];
    TRY(check_usage(asked, job->dry_run));
    job->output = asked->spec_output || job->dry_run ? asked->spec_output : spec;
    if (!asked->spec_output && !job->dry_run && is_builtin(spec))
        return MISUSE("%s is built in, so its winners need a file: add -o %s.json", spec, spec);
    if (!is_builtin(spec) && is_special(spec))
        return FAIL("%s is not a regular file, and tune reads its spec more than once", spec);
    kiln_context *context;
    TRY(checked(open_context(asked, "cpu", &context)));
    const outcome result = list_workloads(job, context);
    kiln_close(context);
    TRY(result);
    return asked->report ? check_page(job, asked->report) : DONE;
}

outcome command_tune(const request *asked) {
    tuning job = {.asked = asked,
                  .dry_run = asked->given[OPTION_DRY_RUN],
                  .deadline = asked->budget > 0 ? clock_seconds() + asked->budget : 0};
    TRY(plan_tuning(asked, &job));
    outcome result = supervise(&job);
    if (job.current == 0) return result;
    print_summary(&job);
    if (asked->report && write_page(&job, asked->report) != DONE) result = FAILED;
    for (size_t i = 0; i < job.current; i++)
        if (job.records[i].error) result = FAILED;
    return result;
}
