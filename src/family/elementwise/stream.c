/* Plans the kernel that walks the outputs in the order of their memory. */
#include "family/elementwise/elementwise.h"

static const strategy stream = {
    .name = "stream",
    .template = "elementwise/stream.cu",
    .entry = "elementwise_stream",
    .pdl = true,
};

enum { RESIDENT_THREADS = 1 << 18 }; /* about as many as the largest GPUs run at once */

typedef struct layout {
    int width;
    int64_t head; /* elements before the first vector */
    bool shifted; /* some input is read through the aligned vectors around its own */
    uint8_t access[MAX_OPERANDS];
} layout;

static bool is_constant(const walk *space, int tensor) {
    for (int a = 0; a < space->rank; a++)
        if (space->axes[a].strides[tensor] != 0) return false;
    return true;
}

static access_kind choose_access(const walk *space, int tensor, int width, int64_t head) {
    const int size = space->sizes[tensor], bytes = width * size;
    if (walk_is_dense(space, tensor)) {
        if (((space->data[tensor].offset + head * size) & (bytes - 1)) == 0) return ACCESS_DENSE;
        return bytes == VECTOR_BYTES ? ACCESS_SHIFTED : ACCESS_GATHER;
    }
    if (width == 1) return ACCESS_GATHER;
    if (is_constant(space, tensor)) return ACCESS_SPLAT;
    const walk_axis *row = &space->axes[0];
    if ((row->extent | head) & (width - 1)) return ACCESS_GATHER;
    if (row->strides[tensor] == 0) return ACCESS_SPLAT;
    return row->strides[tensor] == 1 && walk_is_aligned(space, tensor, 0, width) ? ACCESS_ROW
                                                                                 : ACCESS_GATHER;
}

/* False when an output cannot be written in whole vectors. The head is peeled up to a cache line,
 * so that no two warps write parts of one sector. */
static bool choose_layout(const walk *space, int lead, int width, layout *chosen) {
    const int size = space->sizes[lead];
    const bool peel = width > 1 && walk_is_dense(space, lead);
    chosen->width = width;
    chosen->head = peel ? (-space->data[lead].offset & (LINE_BYTES - 1)) / size : 0;
    chosen->shifted = false;
    for (int i = 0; i < space->tensors; i++) {
        const access_kind access = choose_access(space, i, width, chosen->head);
        if (i >= lead && width > 1 && access != ACCESS_DENSE && access != ACCESS_ROW) return false;
        chosen->shifted |= access == ACCESS_SHIFTED;
        chosen->access[i] = (uint8_t)access;
    }
    if (chosen->shifted && chosen->head < width) chosen->head += LINE_BYTES / size;
    return true;
}

/* 16 bytes of each tensor a thread: a full SM then has enough in flight, and more only
 * spreads the accesses over more pages of memory. But a GPU starts under one block a nanosecond, so
 * a cast, which has one narrow tensor, needs twice that to keep up with memory. */
static vector_tile usual_tile(const walk *space, int width) {
    const int elements = full_width(space) / (space->tensors > 6 ? 2 : 1);
    const bool casts = space->tensors == 2 && space->sizes[0] != space->sizes[1];
    return (vector_tile){256, width, width > 1 ? 1 + casts : elements};
}

/* A call that leaves SMs idle takes as long as one thread does, so gathers and costly functions
 * want shorter vectors. Each layout would be one more kernel to precompile, so functions get them
 * only in the plain one. */
static int usual_width(const call *bound, const walk *space, const layout *chosen, int arch) {
    enum { FEW_LANES = 4 };
    if ((double)space->count > arch_facts_of(arch)->fitted->elementwise.few_elements ||
        chosen->width < FEW_LANES)
        return chosen->width;
    if (space->rank > 1 && !spec_needs_space(bound->spec) &&
        memchr(chosen->access, ACCESS_GATHER, (size_t)space->tensors))
        return FEW_LANES;
    for (int i = 0; i < space->tensors; i++)
        if (chosen->access[i] != ACCESS_DENSE) return chosen->width;
    return expr_costly_calls(&bound->spec->program) ? (int)min_i64(chosen->width / 2, FEW_LANES)
                                                    : chosen->width;
}

bool elementwise_plan_stream(const call *bound, const walk *space, bool interleaves, plan *made) {
    const int lead = bound->spec->input_count;
    layout chosen;
    if (!choose_layout(space, lead, full_width(space), &chosen))
        choose_layout(space, lead, 1, &chosen);
    made->tile.kernel = KERNEL_STREAM;
    vector_tile split = vector_tile_complete(
        &made->tile, usual_tile(space, usual_width(bound, space, &chosen, made->arch)));
    if (split.width != chosen.width && !choose_layout(space, lead, split.width, &chosen)) {
        choose_layout(space, lead, 1, &chosen);
        split = (vector_tile){split.threads, 1, split.unroll * split.width};
    }

    /* A shifted read reaches into the vector after its own, so the last one is left to the tail. */
    const int64_t head = min_i64(chosen.head, space->count);
    const int64_t whole = (space->count - head) >> __builtin_ctz((unsigned)split.width);
    const int64_t vectors = max_i64(whole - chosen.shifted, 0);
    const int64_t head_tail = space->count - vectors * split.width;
    const int64_t blocks =
        divide_up(vectors + (head_tail ? WARP_THREADS : 0), (int64_t)split.threads * split.unroll);
    if (blocks > MAX_BLOCKS) return plan_pass_over(made, TOO_MANY_BLOCKS);

    const bool wide = needs_wide_index(bound, space->count);
    const bool long_rows = split.width > 1 && space->rank > 1 &&
                           space->axes[0].extent >= split.width &&
                           memchr(chosen.access, ACCESS_GATHER, (size_t)space->tensors);
    step *added = plan_add_step(made, &stream, bound, blocks, split.threads);
    memcpy(added->kernel.access, chosen.access, (size_t)space->tensors);
    STEP_CONSTANTS(made, STREAM_CONSTANTS, .THREADS = split.threads, .WIDTH = split.width,
                   .UNROLL = split.unroll, .RANK = space->rank, .WIDE = wide,
                   .LONG_ROWS = long_rows,
                   .AHEAD = interleaves && split.width > 1 ? RESIDENT_THREADS * split.unroll : 0,
                   .HEAD_TAIL = head_tail > 0);
    STEP_PARAMS(made, StreamParams, .head = head, .vectors = vectors, .head_tail = head_tail);
    step_add_arguments(made, bound, space->data);
    step_add_axes(made, space, NULL, space->rank, wide);
    return true;
}
