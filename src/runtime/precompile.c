#include "runtime/precompile.h"

#include "family/family.h"
#include "jit/nvrtc.h"
#include "plan/fallback.h"
#include "runtime/kernel.h"
#include "runtime/needs.h"
#include "spec/ranges.h"

typedef struct precompiler {
    kiln_op *op;
    kiln_precompile_options options;
    int compiler;        /* NVRTC's version, or 0 */
    text variants, keys; /* those met so far, end to end; two variants may have one key */
    text missing, told; /* of a check: variants, and those reported since the last workload began */
    call bound;         /* the one being planned */
    kiln_precompile_result result;
} precompiler;

static bool has(const text *seen, const void *item, size_t size) {
    /* The latest first, since neighbouring points of a range mostly share their kernels. */
    for (size_t end = seen->length; end > 0; end -= size)
        if (memcmp(seen->data + end - size, item, size) == 0) return true;
    return false;
}

static bool first_sight(text *seen, const void *item, size_t size) {
    if (has(seen, item, size)) return false;
    text_add_bytes(seen, item, size);
    return true;
}

/* Without NVRTC, any whole entry is better than none. */
static bool will_do(const precompiler *run, const kernel_image *cached) {
    return cached->ptx && (run->compiler == 0 || (cached->compiler == run->compiler &&
                                                  (cached->cubin_size || run->options.ptx_only)));
}

/* Ops may share a kernel. Its entry takes the least of their labels, so that its bytes do not
 * depend on which came first. A label's first member is kiln's version. */
static bool supersedes(const char *label, const char *old) {
    return !old || strncmp(label, old, strcspn(label, ",")) != 0 || strcmp(label, old) < 0;
}

/* A driver loads the cubins of every NVRTC of its major version, but no PTX newer than itself. */
static void note_driver(kiln_precompile_result *result, const kernel_image *image) {
    const int oldest = image->cubin_size ? image->compiler / 1000 * 1000 : image->compiler;
    result->driver_version = max_i64(result->driver_version, image->compiler);
    result->cubin_driver_version = max_i64(result->cubin_driver_version, oldest);
}

static kiln_status fill_entry(precompiler *run, const kernel_job *job, const char *label,
                              kernel_image *cached, kernel_image *fresh) {
    cache *store = &run->op->context->cache;
    TRY(cache_read(store, store->folder, &job->key, cached));
    kernel_image *image = will_do(run, cached) ? cached : fresh;
    if (image == fresh) TRY(kernel_compile(job, fresh));
    if (image == cached) atomic_fetch_add(&run->op->context->cache_hits, 1);
    run->result.kernels++;
    run->result.compiled += image == fresh;

    const bool relabel = supersedes(label, cached->label);
    const bool strip = run->options.ptx_only && image->cubin_size > 0;
    if (strip) image->cubin_size = 0;
    note_driver(&run->result, image);
    if (image == cached && !relabel && !strip) return KILN_OK;
    const kiln_status status =
        cache_write(store, &job->key, relabel ? label : cached->label, image);
    /* A folder that has the kernel already need not be writable. */
    return status == KILN_ERROR_FILE && image == cached && !strip ? KILN_OK : status;
}

/* Looks where a launch would. */
static kiln_status check_entry(precompiler *run, const kernel_job *job, bool is_first) {
    cache *store = &run->op->context->cache;
    kernel_image image = {0};
    for (size_t i = 0; i < store->folder_count && !image.ptx; i++)
        TRY(cache_read(store, store->folders[i], &job->key, &image));
    if (!image.ptx) text_add_bytes(&run->missing, &job->step->kernel, sizeof(variant));
    run->result.kernels += is_first;
    run->result.missing += is_first && !image.ptx;
    note_driver(&run->result, &image);
    image_free(&image);
    return KILN_OK;
}

static kiln_status ensure_entry(precompiler *run, const kernel_job *job) {
    if (entry_shard(&job->key, run->options.shard_count) != run->options.shard) return KILN_OK;
    const bool is_first = first_sight(&run->keys, &job->key, sizeof job->key);
    if (run->options.check) return check_entry(run, job, is_first);
    if (!is_first) return KILN_OK;
    char *label = kernel_label(job);
    if (!label) return FAIL_MEMORY();
    kernel_image cached = {0}, fresh = {0};
    const kiln_status status = fill_entry(run, job, label, &cached, &fresh);
    image_free(&cached);
    image_free(&fresh);
    cJSON_free(label);
    return status;
}

static kiln_status tell_if_missing(precompiler *run, const variant *kernel) {
    if (!run->options.on_missing || !has(&run->missing, kernel, sizeof *kernel) ||
        !first_sight(&run->told, kernel, sizeof *kernel))
        return KILN_OK;
    text json = {0};
    call_print_workload(&json, &run->bound);
    const kiln_status status = text_status(&json);
    if (status == KILN_OK)
        run->options.on_missing(run->options.user, kernel->strategy->entry, json.data);
    text_free(&json);
    return status;
}

static kiln_status ensure_step(precompiler *run, const plan *steps, int index) {
    kernel_job job;
    kiln_status status = kernel_job_start(&job, run->op, steps, index);
    if (status == KILN_OK) status = ensure_entry(run, &job);
    text_free(&job.source);
    return status;
}

static kiln_status ensure_plan(void *user, const plan *steps) {
    precompiler *run = user;
    for (int s = 0; s < steps->step_count; s++) {
        const variant *kernel = &steps->steps[s].kernel;
        if (first_sight(&run->variants, kernel, sizeof *kernel)) TRY(ensure_step(run, steps, s));
        TRY(tell_if_missing(run, kernel));
    }
    return KILN_OK;
}

static kiln_status bind_call(precompiler *run, const workload *shapes) {
    return call_bind_workload(run->op->spec, shapes, &run->bound);
}

/* `forced` is a tile to use in place of the usual choice, or NULL. */
static kiln_status ensure_call(precompiler *run, const workload *shapes, const tile *forced) {
    plan steps;
    TRY(bind_call(run, shapes));
    if (!forced || !plan_with_tile(&run->bound, &run->op->context->device->target, forced, &steps))
        TRY(op_plan(run->op, &run->bound, &steps));
    return ensure_plan(run, &steps);
}

/* For every combination of the dtypes that operands from `first` on list. */
static kiln_status ensure_combinations(precompiler *run, workload *shapes, int first) {
    const spec *op = run->op->spec;
    while (first < op->tensor_count && !op->operands[first].listed) first++;
    if (first == op->tensor_count)
        return ensure_call(run, shapes, &(tile){.kernel = GENERAL_KERNEL});
    for (uint32_t dtypes = op->operands[first].dtypes; dtypes; dtypes &= dtypes - 1) {
        workload_retype(&shapes->tensors[first], dtype_first(dtypes));
        TRY(ensure_combinations(run, shapes, first + 1));
    }
    return KILN_OK;
}

static kiln_status ensure_general(void *user, const workload *shapes) {
    workload varied = *shapes;
    return ensure_combinations(user, &varied, 0);
}

static kiln_status ensure_checked_plan(void *user, const plan *steps) {
    precompiler *run = user;
    TRY(op_check_plan(run->op, steps));
    return ensure_plan(run, steps);
}

static kiln_status ensure_point(precompiler *run, workload *shapes, kiln_dtype dtype) {
    const bool borrowed = shapes->dtype != dtype;
    plan steps;
    workload_change_dtype(shapes, run->op->spec, dtype);
    kiln_status status = bind_call(run, shapes);
    /* In another dtype, its offsets and strides may not be aligned as the spec demands. */
    if (status == KILN_OK && borrowed) status = op_plan(run->op, &run->bound, &steps);
    if (status != KILN_OK) return borrowed ? KILN_OK : status;
    return call_each_plan(&run->bound, run->op->context->device->target, &steps,
                          ensure_checked_plan, run);
}

/* Every point of the ranges is planned. A planner weighs waves of tiles and tests divisibility, so
 * two points that share a kernel say nothing of those between them. */
static kiln_status ensure_workload(precompiler *run, const workload *listed, kiln_dtype dtype) {
    const workload_ranges *ranges = listed->ranges;
    workload shapes = *listed;
    run->told.length = 0;
    if (!ranges) return ensure_point(run, &shapes, dtype);
    for (int64_t point = 0; point < ranges->points; point++) {
        TRY(ranges_call(ranges, &family_catalog, run->op->spec, point, &shapes));
        TRY(ranges_status(ranges, point, ensure_point(run, &shapes, dtype)));
    }
    return KILN_OK;
}

static kiln_status ensure_usual(void *user, const workload *shapes) {
    precompiler *run = user;
    plan steps;
    TRY(ensure_call(run, shapes, NULL));
    /* A general plan may have a second kernel that only some calls need. */
    for (int i = 0; i < run->op->spec->tensor_count; i++)
        if (run->op->spec->operands[i].listed) TRY(ensure_general(run, shapes));
    TRY(bind_call(run, shapes));
    const target *gpu = &run->op->context->device->target;
    fallback_list list;
    fallbacks_rank(&run->bound, gpu, &steps, &list);
    for (int i = 0; i < list.of_best_kernel; i++) {
        plan_with_tile(&run->bound, gpu, list.tiles[i], &steps);
        TRY(ensure_plan(run, &steps));
    }
    plan_fallback(&run->bound, gpu, &steps);
    return ensure_plan(run, &steps);
}

static kiln_status ensure_dtype(precompiler *run, kiln_dtype dtype) {
    const spec *op = run->op->spec;
    const bool fast =
        !run->options.workloads_only && (run->options.dtypes || !spec_dtype_is_minor(op, dtype));
    TRY(sample_each(&(sampler){.spec = op, .dtype = dtype, .visit = ensure_general, .user = run},
                    SAMPLE_TYPICAL));
    TRY(sample_each(
        &(sampler){
            .spec = op, .dtype = dtype, .visit = fast ? ensure_usual : ensure_general, .user = run},
        SAMPLE_USUAL));
    for (int i = 0; i < op->workload_count; i++) {
        /* Made-up calls know little of a spec's own shapes, so its workloads serve every dtype. */
        if (op->workloads[i].dtype == dtype || (fast && spec_needs_space(op)))
            TRY(ensure_workload(run, &op->workloads[i], dtype));
    }
    for (int i = 0; i < op->tuned_count; i++) {
        const tuned_entry *entry = &op->tuned[i];
        if (entry->workload.dtype == dtype && entry->arch == run->op->context->device->target.arch)
            TRY(ensure_call(run, &entry->workload, &entry->tile));
    }
    return KILN_OK;
}

static kiln_status ensure_op(precompiler *run) {
    const kiln_context *context = run->op->context;
    uint32_t dtypes;
    TRY(context_need_kernels(context));
    TRY(op_dtypes(run->op, run->options.dtypes, &dtypes));
    if (!run->options.check) {
        TRY(cache_need_folder(&context->cache));
        run->compiler = context_nvrtc(context)->version;
    }
    for (; dtypes; dtypes &= dtypes - 1) TRY(ensure_dtype(run, dtype_first(dtypes)));
    TRY(text_status(&run->variants));
    TRY(text_status(&run->missing));
    TRY(text_status(&run->told));
    return text_status(&run->keys);
}

kiln_status op_precompile(kiln_op *op, const kiln_precompile_options *options,
                          kiln_precompile_result *result) {
    precompiler run = {.op = op, .options = *options};
    const kiln_status status = ensure_op(&run);
    text_free(&run.variants);
    text_free(&run.keys);
    text_free(&run.missing);
    text_free(&run.told);
    *result = run.result;
    return status;
}
