/* Filling the cache folder ahead of time, with the planner that launching uses. */
#include "api/kernel.h"
#include "api/sized.h"
#include "family/family.h"
#include "jit/nvrtc.h"

typedef struct precompiler {
    kiln_op *op;
    int compiler; /* NVRTC's version, or 0 */
    text done;    /* the keys so far, end to end */
    kiln_precompile_result result;
} precompiler;

static bool first_sight(precompiler *run, const cache_key *key) {
    for (size_t at = 0; at < run->done.length; at += sizeof *key)
        if (memcmp(run->done.data + at, key, sizeof *key) == 0) return false;
    text_add_bytes(&run->done, key, sizeof *key);
    return true;
}

static kiln_status ensure_entry(precompiler *run, const kernel_job *job) {
    if (!first_sight(run, &job->key)) return KILN_OK;
    kiln_context *context = run->op->context;
    kernel_image image = {0};
    kiln_status status = KILN_OK;
    if (cache_read(&context->cache, context->cache.folder, &job->key, &image) &&
        (image.compiler == run->compiler || run->compiler == 0)) {
        atomic_fetch_add(&context->cache_hits, 1);
    } else {
        image_free(&image);
        status = kernel_compile(job, &image);
        if (status == KILN_OK) status = kernel_save(job, &image);
        run->result.compiled++;
    }
    run->result.kernels++;
    run->result.driver_version = max_i64(run->result.driver_version, image.compiler);
    image_free(&image);
    return status;
}

static kiln_status ensure_plan(precompiler *run, const plan *steps) {
    kiln_status status = KILN_OK;
    for (int s = 0; s < steps->step_count && status == KILN_OK; s++) {
        kernel_job job;
        status = kernel_job_start(&job, run->op, steps, s);
        if (status == KILN_OK) status = ensure_entry(run, &job);
        text_free(&job.source);
    }
    return status;
}

/* `forced` is a tile to use in place of the usual choice, or NULL. */
static kiln_status ensure_call(precompiler *run, const workload *shapes, const tile *forced) {
    call bound;
    plan steps;
    TRY(call_bind_workload(run->op->spec, shapes, &bound));
    if (!forced || !plan_with_tile(&bound, &run->op->context->device->target, forced, &steps))
        op_plan(run->op, &bound, &steps);
    return ensure_plan(run, &steps);
}

static kiln_status ensure_general(void *user, const workload *shapes) {
    return ensure_call(user, shapes, &(tile){.kernel = GENERAL_KERNEL});
}

static kiln_status ensure_fast(void *user, const workload *shapes) {
    return ensure_call(user, shapes, NULL);
}

static kiln_status ensure_usual(void *user, const workload *shapes) {
    precompiler *run = user;
    call bound;
    plan steps;
    TRY(ensure_fast(run, shapes));
    TRY(call_bind_workload(run->op->spec, shapes, &bound));
    plan_standby(&bound, &run->op->context->device->target, &steps);
    return ensure_plan(run, &steps);
}

static kiln_status ensure_dtype(precompiler *run, kiln_dtype dtype) {
    const spec *op = run->op->spec;
    TRY(sample_each(&(sampler){.spec = op, .dtype = dtype, .visit = ensure_general, .user = run},
                    SAMPLE_TYPICAL));
    TRY(sample_each(&(sampler){.spec = op, .dtype = dtype, .visit = ensure_usual, .user = run},
                    SAMPLE_USUAL));
    for (int i = 0; i < op->workload_count; i++)
        if (op->workloads[i].dtype == dtype) TRY(ensure_fast(run, &op->workloads[i]));
    for (int i = 0; i < op->tuned_count; i++) {
        const tuned_entry *entry = &op->tuned[i];
        if (entry->workload.dtype == dtype && entry->arch == run->op->context->device->target.arch)
            TRY(ensure_call(run, &entry->workload, &entry->tile));
    }
    return KILN_OK;
}

static kiln_status ensure_op(precompiler *run, uint64_t wanted) {
    const kiln_context *context = run->op->context;
    uint32_t dtypes;
    TRY(context_need_kernels(context));
    TRY(op_dtypes(run->op, wanted, &dtypes));
    TRY(cache_need_folder(&context->cache));
    run->compiler = nvrtc_open(context->device->driver_version)->version;
    for (; dtypes; dtypes &= dtypes - 1) TRY(ensure_dtype(run, dtype_first(dtypes)));
    return text_status(&run->done);
}

kiln_status kiln_precompile(kiln_op *op, const kiln_precompile_options *options,
                            kiln_precompile_result *result) {
    REQUIRE(op);
    kiln_precompile_options chosen;
    TRY(sized_read("kiln_precompile_options", options, &chosen, sizeof chosen));
    TRY(sized_check("kiln_precompile_result", result));
    precompiler run = {.op = op};
    const kiln_status status = op_status(op, ensure_op(&run, chosen.dtypes));
    text_free(&run.done);
    TRY(status);
    return sized_write("kiln_precompile_result", result, &run.result, sizeof run.result);
}
