#include "family/softmax/softmax.h"

#define ROWS(name)                                                                                 \
    { name, "softmax/rows.cu", "softmax_rows", .pdl = true }

static const strategy strategies[] = {
    [GENERAL_KERNEL] = ROWS("general"),
    [KERNEL_HELD] = ROWS("held"),
    [KERNEL_PASSES] = ROWS("passes"),
};

/* A block that holds rows in its lanes waits at each merge, so its SM needs other blocks. A lean
 * kernel of so few scores a thread can do with the registers that leave room for two of the
 * largest. */
static int least_blocks(const plan *made, const row_layout *layout, const row_groups *groups,
                        bool lean) {
    enum { MOST_SCORES = 32 };
    const bool in_lanes = layout->across && layout->width > 1 && made->tile.kernel == KERNEL_HELD;
    return lean && in_lanes && made->real == KILN_F32 &&
                   groups->unroll * layout->width <= MOST_SCORES
               ? 2
               : 1;
}

bool softmax_plan(const call *bound, const target *gpu, plan *made) {
    const spec *op = bound->spec;
    softmax_rows rows;
    row_space space;
    (void)softmax_rows_of(bound, &rows);
    row_space_build(&space, bound, &rows.axes);
    if (space.outer.count == 0 ||
        (space.inner.count == 0 && !bound->tensors[op->input_count + LSE]))
        return true;

    row_layout layout;
    row_groups groups;
    const int mask_bytes = bound->tensors[mask_of(op)] ? call_element_size(bound, mask_of(op)) : 0;
    const row_load load = {.values = 1,
                           .lean =
                               softmax_of(op)->mode == MODE_SOFTMAX && !mask_bytes && !rows.causal,
                           .busy = softmax_of(op)->mode == MODE_LOG_SOFTMAX,
                           .lanes = !rows.causal};
    if (!whole_rows_choose(&space, gpu, load, made, &layout, &groups) ||
        !rows_add_step(made, &strategies[made->tile.kernel], &space, &layout, &groups))
        return false;
    if (layout.across) /* a maximum and a sum for each lane of each thread */
        made->steps[0].shared_bytes =
            (uint32_t)(ROW_BARRIER_BYTES +
                       groups.threads * layout.width * 2 * dtype_size(made->real));
    const bool wide = rows_are_wide(&space, &layout, &groups);
    if (layout.general) step_ignore_dtype(made, bound, mask_of(op));
    STEP_CONSTANTS(
        made, SOFTMAX_CONSTANTS, .BLOCKS = least_blocks(made, &layout, &groups, load.lean),
        .HELD = made->tile.kernel == KERNEL_HELD, .MODE = (int32_t)softmax_of(op)->mode,
        .MASK_BYTES = layout.general ? -1 : mask_bytes, .CAUSAL = layout.general || rows.causal);
    STEP_PARAMS(made, SoftmaxParams, .mask_bytes = mask_bytes,
                .rows_a_query = make_divisor(rows.rows_a_query, wide),
                .queries = make_divisor(rows.queries, wide), .diagonal = rows.diagonal);
    rows_add_arrays(made, &space, &layout, &groups);
    return true;
}
