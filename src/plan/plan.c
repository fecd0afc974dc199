#include "plan/plan.h"

#include "plan/planner.h"

#include <math.h>
#include <stdio.h>

/* The axis along which a tensor's neighbours are nearest, or -1. */
static int nearest_axis(const kiln_tensor *tensor) {
    int best = -1;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != 0 &&
            (best < 0 || abs_i64(tensor->strides[axis]) < abs_i64(tensor->strides[best])))
            best = axis;
    return best;
}

/* The product of the extents' ratios; infinity if one is past two, or the layouts differ. */
static double tensor_distance(const kiln_tensor *tuned, const kiln_tensor *given) {
    if (tuned->dtype != given->dtype || tuned->rank != given->rank) return INFINITY;
    double distance = 1;
    for (int axis = 0; axis < tuned->rank; axis++) {
        const int64_t a = tuned->shape[axis], b = given->shape[axis];
        if (a > 2 * b || b > 2 * a) return INFINITY;
        if (a != b) distance *= (double)max_i64(a, b) / (double)min_i64(a, b);
    }
    return nearest_axis(tuned) == nearest_axis(given) ? distance : INFINITY;
}

double tuned_distance(const workload *tuned, const call *bound) {
    double distance = tuned->dtype == bound->dtype ? 1 : INFINITY;
    for (int i = 0; i < bound->spec->tensor_count && distance < INFINITY; i++) {
        const bool present = tuned->given & operand_bit(i);
        if (present != (bound->tensors[i] != NULL)) return INFINITY;
        if (present) distance *= tensor_distance(&tuned->tensors[i], bound->tensors[i]);
    }
    return distance;
}

/* An entry from this very GPU model beats any from another of its architecture. */
const tuned_entry *nearest_tuned(const call *bound, const target *gpu) {
    const tuned_entry *best = NULL;
    double best_distance = INFINITY;
    bool best_is_own = false;
    for (int i = 0; i < bound->spec->tuned_count; i++) {
        const tuned_entry *entry = &bound->spec->tuned[i];
        if (entry->arch != gpu->arch) continue;
        const double distance = tuned_distance(&entry->workload, bound);
        if (distance == INFINITY) continue;
        const bool own = !entry->gpu || !gpu->gpu || strcmp(entry->gpu, gpu->gpu) == 0;
        if (own == best_is_own ? distance >= best_distance : !own) continue;
        best = entry;
        best_distance = distance;
        best_is_own = own;
    }
    return best;
}

void plan_restart(plan *made, const tile *wanted) {
    made->tile = *wanted;
    made->origin = ORIGIN_PLANNER;
    made->cycles = 0;
    made->passed_over = made->overflow = NULL;
    made->refusal = KILN_OK;
    made->zeroed_outputs = 0;
    made->scratch_bytes = made->zeroed_bytes = made->parameter_bytes = 0;
    made->step_count = made->binding_count = made->map_count = 0;
}

bool plan_with_tile(const call *bound, const target *gpu, const tile *wanted, plan *made) {
    made->arch = gpu->arch;
    made->dtype = bound->dtype;
    made->real = call_is_single(bound) ? KILN_F32 : KILN_F64;
    plan_restart(made, wanted);
    if (!planner_of(bound->spec)->plan(bound, gpu, made)) return false;
    if (made->overflow) return plan_pass_over(made, "it needs more room than a plan has");
    return (int)plan_cluster(made) <= cluster_limit(gpu) ||
           plan_pass_over(made, "its clusters are larger than this GPU, or its share of one, runs");
}

void plan_general(const call *bound, const target *gpu, plan *made) {
    plan_with_tile(bound, gpu, &(tile){.kernel = GENERAL_KERNEL}, made);
}

void plan_call(const call *bound, const target *gpu, plan *made) {
    const tuned_entry *tuned = nearest_tuned(bound, gpu);
    const tile *pinned = &bound->spec->pinned;
    const char *passed_over = NULL;
    if (tuned && memcmp(&tuned->tile, pinned, sizeof *pinned) != 0) {
        if (plan_with_tile(bound, gpu, &tuned->tile, made)) {
            made->origin = ORIGIN_TUNED;
            return;
        }
        passed_over = made->passed_over;
    }
    if (!tile_is_empty(pinned)) {
        if (plan_with_tile(bound, gpu, pinned, made)) {
            made->origin = ORIGIN_PINNED;
            made->passed_over = passed_over;
            return;
        }
        passed_over = made->passed_over;
    }
    if (!plan_with_tile(bound, gpu, &(tile){0}, made)) plan_general(bound, gpu, made);
    made->passed_over = passed_over;
}

kiln_status check_kernel_limits(const tile *chosen, int kernel_end,
                                const char *(*broken)(int kernel, const int32_t *values)) {
    const int first = GENERAL_KERNEL + 1;
    if (chosen->kernel >= first) {
        const char *limit = broken(chosen->kernel, chosen->values);
        return limit ? FAIL(KILN_ERROR_SPEC, "impossible tile: %s", limit) : KILN_OK;
    }
    for (int kernel = first; kernel < kernel_end; kernel++)
        if (!broken(kernel, chosen->values)) return KILN_OK;
    error_set("no kernel has such a tile");
    for (int kernel = first; kernel < kernel_end; kernel++)
        error_append("%s %s", kernel == first ? ":" : ";", broken(kernel, chosen->values));
    return KILN_ERROR_SPEC;
}

bool plan_refuse(plan *made, kiln_status status) {
    snprintf(made->reason, sizeof made->reason, "%.*s", (int)sizeof made->reason - 1,
             kiln_last_error());
    made->refusal = status;
    made->step_count = 0;
    return plan_pass_over(made, made->reason);
}

kiln_status plan_check(const plan *made) {
    if (made->refusal != KILN_OK) return FAIL(made->refusal, "%s", made->reason);
    if (!made->overflow) return KILN_OK;
    return FAIL(KILN_ERROR_UNSUPPORTED, "the call needs more %s than a plan holds", made->overflow);
}

int32_t variant_constant(const variant *kernel, const char *name) {
    const size_t length = strlen(name);
    const int32_t *value = kernel->constants;
    for (int list = 0; list < MAX_CONSTANT_LISTS && kernel->constant_names[list]; list++)
        for (const char *each = kernel->constant_names[list]; *each;
             each = strchr(each, ' ') + 1, value++)
            if (strncmp(each, name, length) == 0 && each[length] == ' ') return *value;
    return 0;
}

uint32_t plan_cluster(const plan *made) {
    uint32_t largest = 1;
    for (const step *each = made->steps; each < made->steps + made->step_count; each++)
        if (each->cluster > largest) largest = each->cluster;
    return largest;
}

void plan_bind(plan *made, const call *bound, bound_values *values) {
    const spec *op = bound->spec;
    for (int i = 0; i < op->tensor_count; i++) {
        const uintptr_t data = bound->tensors[i] ? (uintptr_t)bound->tensors[i]->data : 0;
        values->of[i] = data - data % ADDRESS_GRAIN;
    }
    for (int i = op->tensor_count; i < op->operand_count; i++)
        values->of[i] = call_scalar_bits(bound, i, made->real);
    for (const binding *each = made->bindings; each < made->bindings + made->binding_count;
         each++) {
        const uint64_t value = binding_value(each, values);
        memcpy(made->parameters + each->at, &value, sizeof value);
    }
}
