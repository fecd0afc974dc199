#include "runtime/resolve.h"

#include "base/json_tree.h"
#include "jit/nvrtc.h"
#include "plan/fallback.h"
#include "plan/sample.h"
#include "runtime/loaded.h"
#include "runtime/needs.h"

/* A plan for an older architecture may want more shared memory than this GPU has: sm_80 has more
 * than sm_86. */
static bool fits(const device *on, const plan *steps) {
    for (const step *each = steps->steps; each < steps->steps + steps->step_count; each++)
        if (each->shared_bytes > on->shared_limit) return false;
    return !steps->overflow && steps->refusal == KILN_OK;
}

static kiln_status find_planned(kiln_op *op, launch *work, bool retry) {
    return fits(op->context->device, work->plan) ? op_find_functions(op, work, retry)
                                                 : KILN_ERROR_NO_KERNEL;
}

static kiln_status try_best(kiln_op *op, const target *gpu, launch *work, bool retry) {
    plan_call(work->call, gpu, work->plan);
    return find_planned(op, work, retry);
}

static kiln_status try_fallbacks(kiln_op *op, const target *gpu, launch *work, bool retry) {
    fallback_list list;
    fallbacks_rank(work->call, gpu, work->plan, &list);
    kiln_status status = KILN_ERROR_NO_KERNEL;
    for (int i = 0; i < list.count && status == KILN_ERROR_NO_KERNEL; i++) {
        plan_with_tile(work->call, gpu, list.tiles[i], work->plan);
        status = find_planned(op, work, retry);
    }
    return status;
}

static kiln_status try_general(kiln_op *op, const target *gpu, launch *work, bool retry) {
    plan_general(work->call, gpu, work->plan);
    return find_planned(op, work, retry);
}

/* Tries the GPU's own architecture, and then those whose PTX it can run, newest first. */
static kiln_status try_each_arch(kiln_op *op, target gpu, launch *work, bool retry,
                                 kiln_status (*attempt)(kiln_op *, const target *, launch *,
                                                        bool)) {
    for (const arch_facts *older = arch_table;;) {
        const kiln_status status = attempt(op, &gpu, work, retry);
        while (older->arch >= gpu.arch) older++;
        if (status != KILN_ERROR_NO_KERNEL || !older->arch) return status;
        gpu.arch = older->arch;
        gpu.portable = true;
    }
}

static void add_shell_word(text *out, const char *word) {
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./=";
    const bool quoted = word[strspn(word, plain)] != '\0';
    text_add(out, quoted ? " '" : " ");
    for (; *word; word++)
        text_add_bytes(out, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
    if (quoted) text_add(out, "'");
}

static void add_overrides(text *out, const char *overrides) {
    json_source source = {0};
    cJSON *patch = NULL;
    out->failed |=
        json_parse(&source, "overrides", overrides, strlen(overrides), &patch) != KILN_OK;
    for (const cJSON *member = patch ? patch->child : NULL; member; member = member->next) {
        char *value = json_tree_print(member);
        text setting = {0};
        text_format(&setting, "%s=%s", member->string, value ? value : "");
        text_add(out, " --set");
        add_shell_word(out, text_string(&setting));
        out->failed |= !value || setting.failed;
        text_free(&setting);
        cJSON_free(value);
    }
    cJSON_Delete(patch);
    arena_free(&source.pool);
}

static const char *why_no_compiler(const kiln_context *context) {
    const nvrtc_facts *nvrtc = context_nvrtc(context);
    if (!nvrtc->version) return nvrtc->problem;
    return nvrtc_breakage(nvrtc) ? nvrtc_breakage(nvrtc)
                                 : "NVRTC knows no architecture that this GPU runs";
}

static kiln_status no_kernel(const kiln_op *op, const call *bound) {
    const kiln_context *context = op->context;
    text command = {0};
    text_add(&command, "kiln compile");
    add_shell_word(&command, op->reference ? op->reference : "SPEC");
    if (op->overrides) add_overrides(&command, op->overrides);
    text_format(&command, " --arch %s", context->arch);
    if (context->cache.folder_count > 0) {
        text_add(&command, " --cache");
        add_shell_word(&command, context->cache.folders[0]);
    }
    error_set("the %s is not in the cache, and cannot be compiled (%s). Add %s to the spec's "
              "\"workloads\", and where there is NVRTC, run: %s",
              op->spec->batch_invariant ? "kernel that \"batch_invariant\" demands"
              : context->strict         ? "fast kernel that strict mode demands"
                                        : "kernel",
              why_no_compiler(context), call_workload_line(bound).text, text_string(&command));
    const kiln_status status = text_status(&command);
    text_free(&command);
    TRY(status);
    return nvrtc_breakage(context_nvrtc(context)) ? KILN_ERROR_COMPILE : KILN_ERROR_NO_KERNEL;
}

/* What makes a plan fast that older architectures lack. */
enum { USES_WGMMA = 1, USES_CLUSTERS = 2 };

static unsigned features_of(const plan *steps) {
    unsigned features = plan_cluster(steps) > 1 ? USES_CLUSTERS : 0;
    for (const step *each = steps->steps; each < steps->steps + steps->step_count; each++)
        if (each->kernel.wgmma[0].used) features |= USES_WGMMA;
    return features;
}

static void note_downgrade(kiln_op *op, choice *chosen, unsigned wanted) {
    const unsigned lost = wanted & ~features_of(&chosen->plan);
    chosen->downgraded = lost != 0;
    if (lost && !atomic_exchange(&op->told_downgrade, true))
        log_say(&op->context->log, KILN_LOG_WARNING,
                "%s: a call's %s kernel is not in the cache, so the slower sm_%d one runs, without "
                "%s; add %s to the spec's \"workloads\" and compile for %s (%s)",
                op->spec->name, op->context->arch, chosen->plan.arch,
                lost & USES_WGMMA ? "wgmma" : "clusters",
                call_workload_line(chosen->work.call).text, op->context->arch,
                why_no_compiler(op->context));
}

/* `wanted` is the features of the best plan. */
static kiln_status fall_back(kiln_op *op, const target *gpu, choice *chosen, unsigned wanted,
                             bool retry) {
    kiln_context *context = op->context;
    launch *work = &chosen->work;
    kiln_status status = try_each_arch(op, *gpu, work, retry, try_best);
    if (status == KILN_OK) note_downgrade(op, chosen, wanted);
    if (status != KILN_ERROR_NO_KERNEL || context->strict) return status;
    status = try_each_arch(op, *gpu, work, retry, try_fallbacks);
    TRY(status == KILN_ERROR_NO_KERNEL ? try_each_arch(op, *gpu, work, retry, try_general)
                                       : status);
    chosen->fell_back = true;
    if (!atomic_exchange(&op->told_fallback, true))
        log_say(
            &context->log, KILN_LOG_WARNING,
            "%s: a call's fast kernel is not in the cache, so a fallback tile or the slow general "
            "kernel runs; add %s to the spec's \"workloads\" and compile again (%s)",
            op->spec->name, call_workload_line(work->call).text, why_no_compiler(context));
    return KILN_OK;
}

static kiln_status start_choice(kiln_op *op, const call *bound, const target *gpu, choice *chosen) {
    chosen->work = (launch){.call = bound, .plan = &chosen->plan};
    chosen->fell_back = chosen->downgraded = chosen->stands_in = false;
    chosen->runs_on_any_stream = chosen->has_stream = false;
    return op_plan_for(op, bound, gpu, &chosen->plan);
}

kiln_status op_choose(kiln_op *op, const call *bound, const target *gpu, choice *chosen) {
    TRY(start_choice(op, bound, gpu, chosen));
    kiln_status status = op_find_functions(op, &chosen->work, false);
    if (status != KILN_ERROR_NO_KERNEL) return status;
    if (op->spec->batch_invariant) { /* any other kernel would give other bits */
        status = op_find_functions(op, &chosen->work, true);
    } else {
        const unsigned wanted = features_of(&chosen->plan);
        status = fall_back(op, gpu, chosen, wanted, false);
        if (status == KILN_ERROR_NO_KERNEL) status = fall_back(op, gpu, chosen, wanted, true);
    }
    return status == KILN_ERROR_NO_KERNEL ? no_kernel(op, bound) : status;
}

static bool has_fallback_at_hand(kiln_op *op, const target *gpu, launch *work) {
    plan_fallback(work->call, gpu, work->plan);
    return fits(op->context->device, work->plan) && op_ask_for_functions(op, work) == AT_HAND;
}

static bool load_general(kiln_op *op, const target *gpu, launch *work) {
    return try_general(op, gpu, work, false) == KILN_OK;
}

typedef struct first_launch {
    kiln_op *op;
    const target *gpu;
    const launch *work;
} first_launch;

static kiln_status load_general_of_sample(void *user, const workload *sample) {
    const first_launch *first = user;
    const spec *op = first->op->spec;
    const kiln_tensor *const *given = first->work->call->tensors;
    for (int i = 0; i < op->tensor_count; i++)
        if (op->operands[i].listed && given[i] && given[i]->dtype != sample->tensors[i].dtype)
            return KILN_OK;
    call bound;
    TRY(call_bind_workload(op, sample, &bound));
    (void)load_general(first->op, first->gpu, &(launch){.call = &bound, .plan = first->work->plan});
    return KILN_OK;
}

/* A general plan may have a kernel that only some calls need, as a scan of long rows does. */
static void load_general_kernels(kiln_op *op, const target *gpu, launch *work) {
    const kiln_dtype dtype = work->call->dtype;
    atomic_fetch_or(&op->general_dtypes, KILN_DTYPE_BIT(dtype));
    (void)sample_each(&(sampler){.spec = op->spec,
                                 .dtype = dtype,
                                 .visit = load_general_of_sample,
                                 .user = &(first_launch){op, gpu, work}},
                      SAMPLE_USUAL);
    (void)load_general(op, gpu, work);
}

/* The first launch of a dtype waits for the general kernels, so that no later one has to wait. */
kiln_status op_choose_at_hand(kiln_op *op, const call *bound, const target *gpu, choice *chosen) {
    launch *work = &chosen->work;
    TRY(start_choice(op, bound, gpu, chosen));
    const availability best = op_ask_for_functions(op, work);
    const bool first = !(atomic_load(&op->general_dtypes) & KILN_DTYPE_BIT(bound->dtype));
    if (best == AT_HAND && !first) return KILN_OK;
    if (first) load_general_kernels(op, gpu, work);
    chosen->stands_in =
        best == COMING && (has_fallback_at_hand(op, gpu, work) || load_general(op, gpu, work));
    return chosen->stands_in ? KILN_OK : op_choose(op, bound, gpu, chosen);
}
