#include "runtime/launch.h"

#include "runtime/record.h"
#include "runtime/resolve.h"

kiln_status op_queue(const kiln_op *op, launch *work, kiln_stream stream) {
    device *on = op->context->device;
    const plan *steps = work->plan;
    if (steps && steps->step_count == 0 && !steps->zeroed_outputs) return KILN_OK;
    if (steps && steps->scratch_bytes > 0 && work->call->workspace)
        TRY(call_check_workspace(work->call, steps->scratch_bytes));
    work->tag = op->tag;
    return on->ops->launch(on, work, stream);
}

typedef struct request {
    kiln_op *op;
    call *call;
    const kiln_arg *args; /* while the call is only matched to them; NULL once it is bound */
    size_t arg_count;
    kiln_stream stream;
    size_t *scratch_bytes; /* of a request to prepare; NULL for one to launch */
    target gpu;
    bool again; /* the stream runs smaller clusters than the plan had, and `gpu` now says so */
} request;

static kiln_status check_clusters(request *asked, choice *chosen) {
    kiln_context *context = asked->op->context;
    device *on = context->device;
    const uint32_t sure = atomic_load(&context->runs_small_clusters) ? SMALLEST_CLUSTER_LIMIT : 1;
    chosen->has_stream = false;
    for (int s = 0; s < chosen->plan.step_count && on->ops->largest_cluster; s++) {
        const step *each = &chosen->plan.steps[s];
        int largest = 1;
        if (each->cluster <= sure) continue;
        TRY(on->ops->largest_cluster(on, each, chosen->work.functions[s], asked->stream, &largest));
        if (largest >= SMALLEST_CLUSTER_LIMIT) atomic_store(&context->runs_small_clusters, true);
        if (largest >= (int)each->cluster) continue;
        asked->again = true;
        asked->gpu.largest_cluster = (int)max_i64(largest, 1);
        return KILN_OK;
    }
    chosen->runs_on_any_stream = plan_cluster(&chosen->plan) <= SMALLEST_CLUSTER_LIMIT;
    chosen->has_stream = chosen->plan.step_count == 1;
    chosen->stream = asked->stream;
    return KILN_OK;
}

/* kiln_prepare takes no stream, so a workspace of its size may be too small for the plan that a
 * stream with smaller clusters gets, or for a stand-in. Such a plan allocates its own. */
__attribute__((noinline)) static kiln_status queue_unprepared_plan(const request *asked,
                                                                   choice *chosen) {
    call own = *asked->call;
    if (own.workspace && kiln_tensor_bytes(own.workspace) < chosen->plan.scratch_bytes)
        own.workspace = NULL;
    chosen->work.call = &own;
    const kiln_status status = op_queue(asked->op, &chosen->work, asked->stream);
    chosen->work.call = asked->call;
    return status;
}

/* Asking the driver about clusters adds to the time of a launch, so a plan of one kernel trusts the
 * stream that it last ran on. If another stream has taken that handle, the launch fails with
 * nothing done, and only then asks. */
static kiln_status serve(request *asked, choice *chosen) {
    kiln_context *context = asked->op->context;
    const bool trusts =
        !chosen->runs_on_any_stream && chosen->has_stream && chosen->stream == asked->stream;
    if (!chosen->runs_on_any_stream && !trusts) TRY(check_clusters(asked, chosen));
    if (asked->scratch_bytes) *asked->scratch_bytes = chosen->plan.scratch_bytes;
    if (asked->again || asked->scratch_bytes) return KILN_OK;
    chosen->work.call = asked->call;
    const kiln_status status = asked->gpu.largest_cluster || chosen->stands_in
                                   ? queue_unprepared_plan(asked, chosen)
                                   : op_queue(asked->op, &chosen->work, asked->stream);
    if (status != KILN_OK && trusts) TRY(check_clusters(asked, chosen));
    if (status != KILN_OK) return asked->again ? KILN_OK : status;
    if (chosen->fell_back) atomic_fetch_add(&context->fallbacks, 1);
    if (chosen->stands_in) atomic_fetch_add(&context->stand_ins, 1);
    if (chosen->downgraded) atomic_fetch_add(&context->downgrades, 1);
    return KILN_OK;
}

/* A graph would keep a stand-in for good, and an invariant op would give other bits. */
static kiln_status allows_stand_in(const request *asked, bool *allowed) {
    const kiln_context *context = asked->op->context;
    device *on = context->device;
    bool capturing = true;
    if (context->background && !context->strict && !asked->scratch_bytes &&
        !asked->op->spec->batch_invariant && on->ops->is_capturing)
        TRY(on->ops->is_capturing(on, asked->stream, &capturing));
    *allowed = !capturing;
    return KILN_OK;
}

static kiln_status finish_binding(request *asked) {
    const kiln_arg *args = asked->args;
    asked->args = NULL;
    return args ? call_bind(asked->op->spec, args, asked->arg_count, BIND_DATA, asked->call)
                : KILN_OK;
}

/* A choice that the table holds has passed this check of the shapes. */
static kiln_status choose(const request *asked, choice *chosen) {
    TRY(call_check_outputs(asked->call));
    record_call(asked->op, asked->call);
    bool allowed;
    TRY(allows_stand_in(asked, &allowed));
    kiln_context *context = asked->op->context;
    /* Without the memory, only a launch that needs it has to fail. */
    if (allowed && !atomic_exchange(&context->reserved_scratch, true))
        (void)context->device->ops->reserve_scratch(context->device, asked->stream);
    return (allowed ? op_choose_at_hand : op_choose)(asked->op, asked->call, &asked->gpu, chosen);
}

/* A function apart, so that only a call that the table cannot take has a plan on its stack. */
__attribute__((noinline)) static kiln_status serve_unlisted(request *asked) {
    choice own;
    TRY(finish_binding(asked));
    TRY(choose(asked, &own));
    return serve(asked, &own);
}

static kiln_status serve_from_table(request *asked) {
    choice_table *table = asked->op->context->choices;
    signature key;
    bool found;
    signature_of(asked->call, asked->op->serial, asked->gpu.largest_cluster, &key);
    choice *chosen = choices_take(table, &key, &found);
    if (!chosen) return serve_unlisted(asked);
    const bool warm = found && chosen->has_launched;
    if (warm && asked->args && call_confirm(asked->call, &chosen->measures)) asked->args = NULL;
    kiln_status status = finish_binding(asked);
    if (status == KILN_OK && !found) status = choose(asked, chosen);
    const bool made = status == KILN_OK;
    if (made && !warm) {
        chosen->has_launched = !asked->scratch_bytes;
        call_keep_measures(asked->call, &chosen->measures);
    }
    if (made) status = serve(asked, chosen);
    choices_release(table, chosen, found || (made && !chosen->stands_in));
    return status;
}

static kiln_status handle(request *asked) {
    asked->gpu = asked->op->context->device->target;
    do {
        asked->again = false;
        TRY(serve_from_table(asked));
    } while (asked->again);
    return KILN_OK;
}

kiln_status op_launch(kiln_op *op, const kiln_arg *args, size_t count, kiln_stream stream) {
    call bound;
    request asked = {.op = op, .call = &bound, .arg_count = count, .stream = stream};
    if (op->context->choices && call_match(op->spec, args, count, &bound))
        asked.args = args;
    else
        TRY(call_bind(op->spec, args, count, BIND_DATA, &bound));
    if (op->context->choices) return handle(&asked);
    TRY(call_check_outputs(&bound));
    record_call(op, &bound);
    return op_queue(op, &(launch){.call = &bound}, stream);
}

kiln_status op_prepare(kiln_op *op, call *bound, size_t *scratch_bytes) {
    return handle(&(request){.op = op, .call = bound, .scratch_bytes = scratch_bytes});
}
