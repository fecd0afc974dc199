#include "plan/rows.h"

/* Each of the two walks has at least one axis. */
enum { GENERAL_AXES = KILN_MAX_RANK + 1 };

static bool has(uint32_t set, int member) { return set >> member & 1; }

void row_axes_result(const row_axes *axes, kiln_tensor *shape) {
    shape->rank = 0;
    for (int axis = 0; axis < axes->shape.rank; axis++)
        if (!has(axes->inner, axis) || axes->keep_dims)
            shape->shape[shape->rank++] = has(axes->inner, axis) ? 1 : axes->shape.shape[axis];
}

kiln_status row_axis_resolve(int64_t axis, const kiln_tensor *shape, int *resolved) {
    if (axis < -shape->rank || axis >= shape->rank)
        return FAIL(KILN_ERROR_ARGUMENT, "the spec names axis %d, which shape %s does not have",
                    (int)axis, tensor_shape_text(shape).text);
    *resolved = (int)(axis < 0 ? axis + shape->rank : axis);
    return KILN_OK;
}

static int64_t stride_of(const row_space *space, int tensor, int axis) {
    const row_axes *axes = space->axes;
    const call *bound = space->call;
    if (tensor < bound->spec->tensor_count &&
        (!bound->tensors[tensor] || bound->extents[tensor].count == 0))
        return 0;
    if (!has(axes->per_row, tensor) || axes->keep_dims)
        return walk_stride(bound, tensor, axes->shape.rank, axis);
    if (has(axes->inner, axis)) return 0;
    return walk_stride(bound, tensor, axes->shape.rank - __builtin_popcount(axes->inner),
                       axis - __builtin_popcount(axes->inner & ((1U << axis) - 1)));
}

static void build_part(const row_space *space, walk *part, uint32_t members, bool ordered) {
    const kiln_tensor *shape = &space->axes->shape;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (!has(members, axis) || shape->shape[axis] == 1) continue;
        int64_t *strides = walk_add_axis(part, shape->shape[axis]);
        for (int i = 0; i < part->tensors; i++) strides[i] = stride_of(space, i, axis);
    }
    if (part->count == 0) part->rank = 0;
    if (!ordered) walk_follow(part, space->axes->lead);
    walk_collapse(part);
    if (part->count <= 1) memset(part->axes[0].strides, 0, sizeof part->axes[0].strides);
}

void row_space_build(row_space *space, const call *bound, const row_axes *axes) {
    space->call = bound;
    space->axes = axes;
    walk_start(&space->inner, bound);
    walk_start(&space->outer, bound);
    build_part(space, &space->inner, axes->inner,
               axes->ordered_columns || bound->spec->batch_invariant);
    memcpy(space->outer.data, space->inner.data, sizeof(address) * (size_t)space->inner.tensors);
    build_part(space, &space->outer, ~axes->inner, axes->ordered_rows);
}

static bool lies_across(const row_space *space, int tensor) {
    const int64_t across = abs_i64(space->outer.axes[0].strides[tensor]);
    const int64_t along = abs_i64(space->inner.axes[0].strides[tensor]);
    return !space->axes->segment && across != 0 && (space->inner.count == 1 || across < along);
}

/* A row that is alone never does. */
bool row_tensor_runs_across(const row_space *space, int tensor) {
    return !space->call->spec->batch_invariant && lies_across(space, tensor);
}

row_layout row_layout_general(const row_space *space) {
    enum { USUAL_ELEMENTS = 1 << 24 };
    const int64_t usual_rows = max_i64(USUAL_ELEMENTS / max_i64(space->inner.count, 1), 1);
    return (row_layout){.general = true,
                        .width = 1,
                        .vectors = space->inner.count,
                        .groups = space->outer.count,
                        .planned_groups =
                            space->call->spec->batch_invariant ? usual_rows : space->outer.count};
}

static int64_t first_element(const row_space *space, int tensor) {
    return space->outer.data[tensor].offset / space->outer.sizes[tensor];
}

/* Whether the tensor's vectors along `lanes` are aligned wherever those of tensor `like` are, or
 * with -1 wherever the index is. */
static bool keeps_step(const row_space *space, const walk_axis *lanes, int tensor, int like,
                       int width) {
    int64_t apart = first_element(space, tensor) - (like < 0 ? 0 : first_element(space, like));
    const walk *const parts[] = {&space->inner, &space->outer};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        for (const walk_axis *axis = parts[i]->axes; axis < parts[i]->axes + parts[i]->rank; axis++)
            if (axis != lanes)
                apart |= axis->strides[tensor] - (like < 0 ? 0 : axis->strides[like]);
    return lanes->strides[tensor] == 1 && (apart & (width - 1)) == 0;
}

static int widest_vector(const row_space *space) {
    int size = 1;
    for (int i = 0; i < space->outer.tensors; i++)
        if (!has(space->axes->per_row, i) && space->outer.sizes[i] > size)
            size = space->outer.sizes[i];
    return VECTOR_BYTES / size;
}

/* Before axes are joined, which the strides and so the batch decide. */
static int64_t last_inner_extent(const row_axes *axes) {
    for (int axis = axes->shape.rank - 1; axis >= 0; axis--)
        if (has(axes->inner, axis) && axes->shape.shape[axis] != 1) return axes->shape.shape[axis];
    return 1;
}

row_layout row_layout_choose(const row_space *space, bool across, bool vectors) {
    const int lead = space->axes->lead, width = widest_vector(space);
    const walk_axis *lanes = across ? space->outer.axes : space->inner.axes;
    row_layout chosen = row_layout_general(space);
    chosen.general = false;
    chosen.across = across;
    if (!vectors || space->axes->segment % width != 0) return chosen;
    /* The order of a row's sums must then follow from its length alone, and not from its address.
     */
    const bool invariant = space->call->spec->batch_invariant;
    if (invariant ? last_inner_extent(space->axes) % width != 0 : lanes->strides[lead] != 1)
        return chosen;
    if (!invariant && (lanes->extent % width != 0 || !keeps_step(space, lanes, lead, -1, width))) {
        chosen.ragged = !across && !space->axes->segment && space->inner.rank == 1 &&
                        lanes->extent >= width * (width + 1L);
        if (!chosen.ragged) return chosen;
    }
    chosen.width = width;
    *(across ? &chosen.groups : &chosen.vectors) /= width;
    if (across) chosen.planned_groups = chosen.groups;
    for (int i = 0; i < space->outer.tensors; i++) {
        if (lanes->strides[i] == 0)
            chosen.access[i] = ACCESS_SPLAT;
        else if (space->outer.sizes[i] * width <= VECTOR_BYTES &&
                 keeps_step(space, lanes, i, invariant ? -1 : lead, width))
            chosen.access[i] = ACCESS_ROW;
        else if (i >= space->call->spec->tensor_count && lanes->strides[i] == 1)
            chosen.access[i] = ACCESS_SHIFTED;
    }
    return chosen;
}

void rows_interleave_invariant(const row_space *space, int most_threads, row_layout *layout,
                               row_groups *groups) {
    enum { LEAST_THREADS = 128, ROOMY_BLOCK = 512, BYTES_ACROSS = 64 };
    const int lead = space->axes->lead;
    if (!space->call->spec->batch_invariant || layout->general || groups->clustered ||
        !lies_across(space, lead) || 2 * groups->group > most_threads)
        return;
    const int64_t rows = min_i64(space->outer.count, BYTES_ACROSS / space->outer.sizes[lead]);
    int threads = groups->group;
    while (2 * threads <= most_threads &&
           (threads < rows * groups->group || threads < LEAST_THREADS))
        threads *= 2;
    layout->transposes = true;
    groups->threads = threads;
    groups->most_threads = threads > ROOMY_BLOCK ? most_threads : ROOMY_BLOCK;
}

static bool is_interleaved(const row_layout *layout) {
    return layout->across || layout->transposes;
}

static const char *find_obstacle(const row_layout *layout, const row_groups *groups) {
    const int per_block = groups->threads / groups->group;
    if (is_interleaved(layout) && per_block & (per_block - 1))
        return "across rows, threads must be the group times a power of 2";
    if (layout->ragged && groups->group < layout->width)
        return "unaligned rows need a group of one thread for each element of a vector";
    if (divide_up(layout->groups, per_block) > MAX_BLOCKS / groups->splits) return TOO_MANY_BLOCKS;
    return NULL;
}

bool rows_are_wide(const row_space *space, const row_layout *layout, const row_groups *groups) {
    const int64_t overshoot = groups->splits * groups->group * groups->unroll * layout->width;
    return layout->general || needs_wide_index(space->call, max_i64(space->inner.count + overshoot,
                                                                    space->outer.count));
}

bool rows_add_step(plan *made, const strategy *kernel, const row_space *space,
                   const row_layout *layout, const row_groups *groups) {
    made->passed_over = find_obstacle(layout, groups);
    if (made->passed_over) return false;
    const int per_block = groups->threads / groups->group, lead = space->axes->lead;
    const int cluster = groups->clustered ? (int)groups->splits : 1;
    const bool wide = rows_are_wide(space, layout, groups);
    step *added =
        plan_add_step(made, kernel, space->call,
                      divide_up(layout->groups, per_block) * groups->splits, groups->threads);
    added->cluster = (uint32_t)cluster;
    added->shared_bytes = (uint32_t)row_shared_bytes(
        is_interleaved(layout) ? groups->threads : groups->threads / WARP_THREADS * cluster);
    memcpy(added->kernel.access, layout->access, sizeof layout->access);
    if (spec_is_indexed(space->call->spec))
        added->kernel.vectors = (vector_form){.lanes = (uint8_t)layout->width, .narrow = !wide};
    STEP_CONSTANTS(made, ROW_CONSTANTS, .THREADS = groups->most_threads, .WIDTH = layout->width,
                   .UNROLL = groups->unroll, .INNER_RANK = layout->general ? 0 : space->inner.rank,
                   .OUTER_RANK = layout->general ? 0 : space->outer.rank, .WIDE = wide,
                   .RAGGED = layout->ragged, .ACROSS = layout->across,
                   .INTERLEAVED = is_interleaved(layout), .CLUSTERED = groups->clustered,
                   .SAME_ORDER = layout->transposes && space->call->spec->batch_invariant);
    const RowGroups shared = {.count = layout->groups,
                              .group = groups->group,
                              .per_block = per_block,
                              .shift = log2_up(is_interleaved(layout) ? per_block : groups->group),
                              .splits = make_divisor(groups->splits, wide)};
    STEP_PARAMS(made, RowParams, .groups = shared, .length = space->inner.count, .lead = lead,
                .skew = -first_element(space, lead) & (layout->width - 1),
                .inner_rank = space->inner.rank, .outer_rank = space->outer.rank);
    return true;
}

void rows_add_arrays(plan *made, const row_space *space, const row_layout *layout,
                     const row_groups *groups) {
    step_add_arguments(made, space->call, space->outer.data);
    step_add_axes(made, &space->inner, &space->outer,
                  layout->general ? GENERAL_AXES : space->inner.rank + space->outer.rank,
                  rows_are_wide(space, layout, groups));
}
