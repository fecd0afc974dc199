/* Calls that work a row at a time, as device/row.cu walks them: reduce, softmax and rowwise. */
#pragma once

#include "plan/walk.h"
#include "templates/device/row_params.h"

/* How a call's tensors divide into rows. Sets of axes and of tensors have one bit each. */
typedef struct row_axes {
    kiln_tensor shape; /* to which the tensors broadcast */
    uint32_t inner;    /* the axes that run along a row */
    uint32_t per_row;  /* tensors with one element a row */
    bool keep_dims;    /* those have the inner axes, with extent 1; else they lack them */
    bool ordered_columns, ordered_rows; /* the kernel needs their row-major numbers */
    int lead;                           /* the tensor whose memory the walk should suit */
    int64_t segment; /* if not 0, a vector lies along a row, between two multiples of this column */
} row_axes;

/* The shape of a tensor with one element a row. */
void row_axes_result(const row_axes *axes, kiln_tensor *shape);
/* Makes an axis that may count from the end count from the start. */
kiln_status row_axis_resolve(int64_t axis, const kiln_tensor *shape, int *resolved);

typedef struct row_space {
    const call *call;
    const row_axes *axes;
    walk inner, outer; /* `outer` has the tensors' addresses */
} row_space;

void row_space_build(row_space *space, const call *bound, const row_axes *axes);
/* Whether a tensor's neighbours in memory lie in different rows. */
bool row_tensor_runs_across(const row_space *space, int tensor);
static inline bool row_space_runs_across(const row_space *space) {
    return row_tensor_runs_across(space, space->axes->lead);
}

typedef struct row_layout {
    bool general, across, ragged;
    bool transposes; /* threads lie across the rows, as an input does, but vectors along them */
    int width;
    int64_t vectors; /* in a row, at most */
    int64_t groups;
    int64_t
        planned_groups; /* what tiles are chosen for: `groups`, unless the op is batch_invariant */
    uint8_t access[MAX_OPERANDS];
} row_layout;

row_layout row_layout_general(const row_space *space);
/* With the widest vectors that the lead allows, if `vectors` are wanted at all. */
row_layout row_layout_choose(const row_space *space, bool across, bool vectors);

typedef struct row_groups {
    int threads, unroll, group;
    int64_t splits;
    bool clustered;
    int most_threads; /* which bounds a thread's registers */
} row_groups;

/* For a batch_invariant op whose rows lie side by side in memory: gives a block of up to so many
 * threads neighbouring rows, so that its loads coalesce. No row's order of sums changes. */
void rows_interleave_invariant(const row_space *space, int most_threads, row_layout *layout,
                               row_groups *groups);

/* Adds the step, its ROW_CONSTANTS and its RowParams. False, with the plan passed over, when the
 * row groups do not suit the layout or the grid. */
bool rows_add_step(plan *made, const strategy *kernel, const row_space *space,
                   const row_layout *layout, const row_groups *groups);
/* Adds its arrays, after any parameters of the family's own. */
void rows_add_arrays(plan *made, const row_space *space, const row_layout *layout,
                     const row_groups *groups);
/* The constant WIDE. */
bool rows_are_wide(const row_space *space, const row_layout *layout, const row_groups *groups);

static inline int log2_up(int64_t value) {
    return value > 1 ? 64 - __builtin_clzll((uint64_t)value - 1) : 0;
}
static inline int64_t power_of_two_up(int64_t value) { return (int64_t)1 << log2_up(value); }
