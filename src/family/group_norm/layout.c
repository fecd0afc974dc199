/* Cuts a call into units, items and vectors. */
#include "family/group_norm/group_norm.h"

enum { CHANNELS = 1 }; /* the axis of x */

/* A weight or a bias that was left out counts as contiguous, so that it takes no other kernel. */
static int64_t stride_of(const call *bound, int tensor, int axis) {
    if (tensor != WEIGHT && tensor != BIAS)
        return walk_stride(bound, tensor, bound->tensors[X]->rank, axis);
    if (axis != CHANNELS) return 0;
    return bound->tensors[tensor] ? tensor_broadcast_stride(bound->tensors[tensor], 1, 0) : 1;
}

/* So many places along an axis of x, `apart` elements apart. */
static void add_axis(walk *space, const call *bound, int axis, int64_t extent, int64_t apart) {
    int64_t *strides = walk_add_axis(space, extent);
    for (int i = 0; i < space->tensors; i++)
        strides[i] = extent > 1 ? apart * stride_of(bound, i, axis) : 0;
}

/* The items are so many channels at every place, in the order of x's memory. */
static void start(const call *bound, int64_t channels, group_layout *layout) {
    const kiln_tensor *x = bound->tensors[X];
    walk *items = &layout->items;
    walk_start(&layout->outer, bound);
    walk_start(items, bound);
    for (int axis = x->rank - 1; axis >= CHANNELS; axis--) {
        const int64_t extent = axis == CHANNELS ? channels : x->shape[axis];
        if (extent > 1) add_axis(items, bound, axis, extent, 1);
    }
    walk_follow(items, X);
    walk_collapse(items);
}

static void add_units(const call *bound, int64_t channels, group_layout *layout) {
    const kiln_tensor *x = bound->tensors[X];
    add_axis(&layout->outer, bound, CHANNELS, x->shape[CHANNELS] / channels, channels);
    add_axis(&layout->outer, bound, 0, x->shape[0], 1);
}

static access_kind access_of(const group_layout *layout, int tensor) {
    const walk *outer = &layout->outer;
    const int width = (int)outer->axes[LANE_AXIS].extent;
    const int64_t stride = outer->axes[LANE_AXIS].strides[tensor];
    if (width == 1) return ACCESS_GATHER;
    if (stride == 0) return ACCESS_SPLAT;
    bool aligned = stride == 1 && walk_is_aligned(&layout->items, tensor, -1, width);
    for (int a = COLUMN_AXIS; a < ITEM_AXES; a++)
        aligned &= outer->axes[a].strides[tensor] % width == 0;
    return aligned ? ACCESS_ROW : ACCESS_GATHER;
}

/* False when x cannot be read in these vectors. */
static bool choose_access(const call *bound, group_layout *layout) {
    memset(layout->access, ACCESS_GATHER, sizeof layout->access);
    for (int i = 0; i < bound->spec->tensor_count; i++)
        layout->access[i] = (uint8_t)access_of(layout, i);
    return layout->outer.axes[LANE_AXIS].extent == 1 || layout->access[X] == ACCESS_ROW;
}

int group_norm_full_width(const call *bound) {
    int widest = call_is_single(bound) ? 1 : (int)sizeof(double);
    for (int i = 0; i < bound->spec->tensor_count; i++)
        if (bound->tensors[i] && spec_broadcasts(bound->spec, i))
            widest = (int)max_i64(widest, call_element_size(bound, i));
    return VECTOR_BYTES / widest;
}

void group_norm_lay_out_groups(const call *bound, int width, group_layout *layout) {
    const int64_t channels = bound->tensors[X]->shape[CHANNELS] / groups_of(bound->spec);
    layout->groups = 1;
    do {
        start(bound, channels, layout);
        walk_axis *inner = &layout->items.axes[0];
        width = (int)common_divisor(width, inner->extent);
        int64_t *lane = walk_add_axis(&layout->outer, width);
        inner->extent /= width;
        layout->items.count /= width;
        for (int i = 0; i < layout->items.tensors; i++) {
            lane[i] = inner->strides[i];
            inner->strides[i] *= width;
        }
        add_axis(&layout->outer, bound, CHANNELS, 1, 0);
        add_units(bound, channels, layout);
        width /= 2;
    } while (!choose_access(bound, layout));
}

/* The channels of a slab, or 0. A narrow one leaves fewer partials to merge, so it is the first
 * that has a cache line of each place, cuts no burst from memory in two and keeps some warps busy.
 */
static int64_t slab_channels(const call *bound, int width, int threads, int64_t places) {
    enum { BURST_BYTES = 64, ENOUGH_VECTORS = 256 };
    const int64_t all = bound->tensors[X]->shape[CHANNELS], group = all / groups_of(bound->spec);
    const int64_t least = max_i64(group / common_divisor(group, width) * width, 1);
    const int64_t most = min_i64(all, threads * min_i64(width, group));
    int64_t found = 0;
    for (int64_t channels = least; channels <= most; channels += least) {
        if (all % channels != 0) continue;
        found = channels;
        const int64_t bytes = channels * call_element_size(bound, X);
        if (bytes >= LINE_BYTES && bytes % BURST_BYTES == 0 &&
            channels / width * places >= ENOUGH_VECTORS)
            break;
    }
    return found;
}

bool group_norm_lay_out_slabs(const call *bound, int threads, group_layout *layout) {
    const int64_t all = bound->tensors[X]->shape[CHANNELS];
    int width = (int)common_divisor(group_norm_full_width(bound), all);
    do {
        start(bound, 1, layout);
        if (layout->items.count == 1) /* its one step then says nothing of alignment */
            memset(layout->items.axes[0].strides, 0, sizeof layout->items.axes[0].strides);
        const int64_t channels = slab_channels(bound, width, threads, layout->items.count);
        if (channels == 0) return false;
        layout->groups = (int)(channels / (all / groups_of(bound->spec)));
        add_axis(&layout->outer, bound, CHANNELS, width, 1);
        add_axis(&layout->outer, bound, CHANNELS, channels / width, width);
        add_units(bound, channels, layout);
        width /= 2;
    } while (!choose_access(bound, layout));
    /* A thread reads them once, so one kernel may as well serve all their layouts. */
    layout->access[WEIGHT] = layout->access[BIAS] = ACCESS_GATHER;
    return true;
}
