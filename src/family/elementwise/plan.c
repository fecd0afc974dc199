/* Chooses among the elementwise kernels. */
#include "family/elementwise/elementwise.h"

static const strategy general = {
    .name = "general",
    .template = "elementwise/general.cu",
    .entry = "elementwise_general",
    .pdl = true,
};

static bool plan_general_kernel(const call *bound, const target *gpu, const walk *space,
                                plan *made) {
    const step *added = plan_add_general_step(made, &general, bound, gpu, space);
    STEP_CONSTANTS(made, ELEMENTWISE_GENERAL_CONSTANTS, .THREADS = (int32_t)added->threads);
    step_add_arguments(made, bound, space->data);
    step_add_axes(made, space, NULL, KILN_MAX_RANK, true);
    return true;
}

bool elementwise_plan(const call *bound, const target *gpu, plan *made) {
    const int lead = bound->spec->input_count;
    if (bound->extents[lead].count == 0) return true;
    const kiln_tensor *shape = bound->tensors[lead];
    walk space;
    walk_start(&space, bound);
    for (int axis = shape->rank - 1; axis >= 0; axis--)
        if (shape->shape[axis] > 1) walk_add_broadcast_axis(&space, bound, shape, axis);
    walk_follow(&space, lead);
    walk_collapse(&space);

    const int kernel = made->tile.kernel;
    if (kernel == GENERAL_KERNEL) return plan_general_kernel(bound, gpu, &space, made);
    if (spec_is_indexed(bound->spec))
        return !kernel || kernel == KERNEL_INDEXED
                   ? elementwise_plan_indexed(bound, &space, made)
                   : plan_pass_over(made, "coordinates and subscripts need the kernel \"indexed\"");
    if (kernel == KERNEL_INDEXED)
        return plan_pass_over(made, "the spec has no coordinates or subscripts");
    const int crossing = elementwise_crossing_axis(bound, &space);
    if (crossing && kernel != KERNEL_STREAM && (kernel || !elementwise_is_narrow(&space, crossing)))
        return elementwise_plan_transpose(bound, &space, crossing, made);
    if (kernel == KERNEL_TRANSPOSE) return plan_pass_over(made, "no input is transposed");
    return elementwise_plan_stream(
        bound, &space, crossing && space.axes[0].extent < space.axes[crossing].extent, made);
}
