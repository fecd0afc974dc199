/* Chooses a kernel, its threads and its splits. */
#include "family/group_norm/group_norm.h"

#define NORMALIZE(name)                                                                            \
    { name, "group_norm/normalize.cu", "group_norm", .pdl = true }

static const strategy strategies[] = {
    [GENERAL_KERNEL] = NORMALIZE("general"),
    [KERNEL_GROUP] = NORMALIZE("group"),
    [KERNEL_SLAB] = NORMALIZE("slab"),
};

/* These are reasoned from the hardware's limits, and not fitted to timings. */
enum {
    SM_THREADS = 2 * MOST_THREADS, /* at 64 registers each */
    FEW_ITEMS = 4,                 /* of a thread: what it has in flight */
    SHORT_RUN = 16,                /* so many take less time than a second launch */
    LONG_RUN = 64,                 /* more would leave a long last wave */
};

/* A group that has a cache line of whole vectors at each place needs no neighbours. */
static bool prefers_slabs(const call *bound) {
    const kiln_tensor *x = bound->tensors[X];
    const int64_t channels = x->shape[1] / groups_of(bound->spec);
    return x->strides[1] == 1 && x->shape[1] > 1 &&
           (channels * call_element_size(bound, X) < LINE_BYTES ||
            channels % group_norm_full_width(bound) != 0);
}

static bool choose_kernel(const call *bound, plan *made, group_layout *layout) {
    int32_t *kernel = &made->tile.kernel;
    const int threads = made->tile.values[TILE_THREADS];
    if (*kernel == KERNEL_SLAB || (!*kernel && prefers_slabs(bound))) {
        if (bound->tensors[X]->strides[1] != 1)
            return plan_pass_over(made, "the channels of x do not lie side by side");
        if (group_norm_lay_out_slabs(bound, threads ? threads : MOST_THREADS, layout)) {
            *kernel = KERNEL_SLAB;
            return true;
        }
        if (*kernel) return plan_pass_over(made, "a slab has more vectors than a block threads");
    }
    if (!*kernel) *kernel = KERNEL_GROUP;
    group_norm_lay_out_groups(bound, *kernel == KERNEL_GROUP ? group_norm_full_width(bound) : 1,
                              layout);
    return true;
}

/* With batch_invariant, it plans as for one sample. */
static void complete_tile(const call *bound, const target *gpu, const group_layout *layout,
                          int32_t *values) {
    const bool invariant = bound->spec->batch_invariant;
    const walk_axis *axes = layout->outer.axes;
    const int64_t sms = invariant ? arch_facts_of(gpu->arch)->sm_count : gpu->sm_count;
    const int64_t units = axes[UNIT_AXIS].extent * (invariant ? 1 : axes[BATCH_AXIS].extent);
    const int64_t columns = axes[COLUMN_AXIS].extent, items = layout->items.count;
    if (!values[TILE_THREADS]) {
        const int64_t rows = divide_up(items, units > 4 * sms ? SHORT_RUN : FEW_ITEMS);
        const int64_t wanted = min_i64(max_i64(rows * columns, layout->groups), MOST_THREADS);
        values[TILE_THREADS] = WARP_THREADS;
        while (values[TILE_THREADS] < wanted) values[TILE_THREADS] *= 2;
    }
    if (values[TILE_SPLITS]) return;
    const int64_t run = divide_up(items, values[TILE_THREADS] / columns);
    const int64_t wave = max_i64(sms, 1) * SM_THREADS / values[TILE_THREADS];
    /* A short call leaves half of each SM to its next launch, whose blocks then start early. That
     * pays only if its blocks reach nearly all SMs. */
    const int64_t half = wave / 2;
    const bool halves = units * run <= half * LONG_RUN / 2 && half % units <= half / 8;
    const int64_t filling =
        (halves ? half : divide_up(units * run, wave * LONG_RUN) * wave) / units;
    const int64_t most = run <= SHORT_RUN ? 1 : min_i64(run / FEW_ITEMS, MOST_SPLITS);
    values[TILE_SPLITS] = (int32_t)max_i64(min_i64(filling, most), 1);
}

static void add_step(const call *bound, const group_layout *layout, const GroupNormParams *params,
                     address partials, bool wide, plan *made) {
    const int kernel = made->tile.kernel, threads = made->tile.values[TILE_THREADS];
    const bool general = kernel == GENERAL_KERNEL, slab = kernel == KERNEL_SLAB;
    const int width = (int)layout->outer.axes[LANE_AXIS].extent;
    const int rank = general ? MOST_ITEM_AXES : (int)max_i64(layout->items.rank, slab ? 1 : 2);
    const int others = spec_strided_count(bound->spec) - 1 - FIRST_EPILOGUE_INPUT;
    const bool lean = !wide && others == 0 && made->real == KILN_F32;
    step *added =
        plan_add_step(made, &strategies[kernel], bound, min_i64(params->jobs, MAX_BLOCKS), threads);
    added->shared_bytes = (uint32_t)(threads * shared_reals(slab, width) * dtype_size(made->real));
    memcpy(added->kernel.access, layout->access, sizeof layout->access);
    STEP_CONSTANTS(made, GROUP_NORM_CONSTANTS, .SLAB = slab, .WIDTH = width,
                   .UNROLL = general || others > 4 ? 1 : FEW_ITEMS / (others > 1 ? 2 : 1),
                   .RANK = general ? 0 : rank, .WIDE = wide, .BLOCKS = lean ? 2 : 1);
    const size_t at = STEP_COPY_PARAMS(made, GroupNormParams, params);
    if (params->measured > 1) step_bind(made, at + offsetof(GroupNormParams, partials), partials);
    step_add_arguments(made, bound, layout->items.data);
    step_add_axes(made, &layout->outer, &layout->items, ITEM_AXES + rank, wide);
}

/* The second launch has no next one to leave room for, and no partials to keep few. So it halves
 * the splits, where that leaves each thread its few items. */
static void turn_to_writing(GroupNormParams *params, int64_t units, bool general, bool wide) {
    params->measures = false;
    params->writes = true;
    if (general || params->span < 2L * FEW_ITEMS * params->rows || params->jobs > MAX_BLOCKS / 2)
        return;
    params->span = divide_up(params->span, 2);
    params->splits = make_divisor(divide_up(params->items, params->span), wide);
    params->jobs = units * params->splits.value;
}

bool group_norm_plan(const call *bound, const target *gpu, plan *made) {
    if (bound->extents[X].count == 0) return true;
    group_layout layout;
    if (!choose_kernel(bound, made, &layout)) return false;
    const bool general = made->tile.kernel == GENERAL_KERNEL;
    int32_t *values = made->tile.values;
    if (general) made->tile = (tile){.kernel = GENERAL_KERNEL};
    complete_tile(bound, gpu, &layout, values);

    const walk_axis *axes = layout.outer.axes;
    const bool wide = general || needs_wide_index(bound, bound->extents[X].count);
    const int64_t units = axes[UNIT_AXIS].extent * axes[BATCH_AXIS].extent;
    const int64_t span = divide_up(layout.items.count, values[TILE_SPLITS]);
    const int64_t splits = divide_up(layout.items.count, span); /* so that none is empty */
    if (!general && units * splits > MAX_BLOCKS) return plan_pass_over(made, TOO_MANY_BLOCKS);
    GroupNormParams params = {
        .jobs = units * splits,
        .splits = make_divisor(splits, wide),
        .items = layout.items.count,
        .span = span,
        .measured = splits,
        .measured_span = span,
        .rank = layout.items.rank,
        .columns = make_divisor(axes[COLUMN_AXIS].extent, false),
        .channels =
            make_divisor(axes[COLUMN_AXIS].extent * axes[LANE_AXIS].extent / layout.groups, false),
        .groups = layout.groups,
        .rows = values[TILE_THREADS] / (int32_t)axes[COLUMN_AXIS].extent,
        .team_bits = 31 - __builtin_clz((unsigned)(values[TILE_THREADS] / layout.groups)),
        .measures = true,
        .writes = splits == 1,
        .given =
            (bound->tensors[WEIGHT] ? 1 << WEIGHT : 0) | (bound->tensors[BIAS] ? 1 << BIAS : 0),
    };
    address partials = {0};
    if (splits > 1) {
        partials = plan_add_scratch(
            made, (size_t)(params.jobs * layout.groups * 2 * dtype_size(made->real)));
        add_step(bound, &layout, &params, partials, wide, made);
        turn_to_writing(&params, units, general, wide);
    }
    add_step(bound, &layout, &params, partials, wide, made);
    if (general) made->tile = (tile){.kernel = GENERAL_KERNEL}; /* it has no parameters */
    return true;
}
