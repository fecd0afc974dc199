/* Plans the kernel that turns transposed inputs round in shared memory. Its tile lies across
 * axis 0 (x), along which the outputs run, and axis 1 (y), along which those inputs run. */
#include "family/elementwise/elementwise.h"

static const strategy transpose = {
    .name = "transpose",
    .template = "elementwise/transpose.cu",
    .entry = "elementwise_transpose",
    .pdl = true,
};

/* Smaller planes than this stay in the L1 cache, where the stream kernel gathers them well. */
enum { SMALLEST_PLANE = 1024 };

static bool runs_along(const walk *space, int tensor, int axis) {
    const int64_t stride = abs_i64(space->axes[axis].strides[tensor]);
    return stride != 0 && stride < abs_i64(space->axes[0].strides[tensor]);
}

/* The stream kernel gathers well where a warp's vectors use up the sectors that it reads: when the
 * outputs interleave a few rows, or take one of a few elements that lie together. The tile would be
 * partly empty there, and have no vectors. */
bool elementwise_is_narrow(const walk *space, int crossing) {
    enum { FEW_ROWS = 16, FEW_BYTES = 8 };
    const int64_t rows = space->axes[0].extent;
    const int width = full_width(space);
    return (rows < FEW_ROWS && rows % width != 0) ||
           space->axes[crossing].extent * (VECTOR_BYTES / width) <= FEW_BYTES;
}

int elementwise_crossing_axis(const call *bound, const walk *space) {
    for (int i = 0; i < bound->spec->input_count; i++) {
        int best = 0;
        for (int a = 1; a < space->rank; a++)
            if (runs_along(space, i, a) &&
                abs_i64(space->axes[a].strides[i]) < abs_i64(space->axes[best].strides[i]))
                best = a;
        if (best && space->axes[0].extent * space->axes[best].extent >= SMALLEST_PLANE) return best;
    }
    return 0;
}

typedef struct edges {
    int x, y;
} edges;

/* Square, unless an axis is too short to fill its edge. Few steps keep the kernels few. */
static edges choose_edges(const walk *space, int size) {
    int y = 1 << __builtin_ctz((unsigned)size) / 2;
    const int64_t width = space->axes[0].extent, height = space->axes[1].extent;
    const int64_t shorter = min_i64(width, height);
    const int thin = shorter <= 4 ? 4 : 16;
    if (shorter <= thin && thin < y) y = height == shorter ? thin : size / thin;
    return (edges){size / y, y};
}

static int shared_bytes(const walk *space, const uint8_t *access, edges tile_edges) {
    int total = 0;
    for (int i = 0; i < space->tensors; i++)
        if (access[i] == ACCESS_STAGED)
            total += staged_tile_bytes(tile_edges.x, tile_edges.y, space->sizes[i]);
    return total;
}

static bool moves_in_vectors(const walk *space, int tensor, int along, int width) {
    return space->axes[along].strides[tensor] == 1 && walk_is_aligned(space, tensor, along, width);
}

/* Vectors need whole rows of them both ways, in the staged inputs and in the outputs. */
static bool suits_width(const walk *space, int lead, const uint8_t *access, int width) {
    if ((space->axes[0].extent | space->axes[1].extent) & (width - 1)) return false;
    for (int i = 0; i < space->tensors; i++) {
        const bool staged = access[i] == ACCESS_STAGED;
        if ((staged || i >= lead) && !moves_in_vectors(space, i, staged, width)) return false;
    }
    return true;
}

/* Small tiles spread a small call over more SMs. The largest pay only where all are full. */
static int usual_unroll(const walk *space, int lead, int arch) {
    enum { LARGEST_EDGE = 64 };
    const double *few = arch_facts_of(arch)->fitted->elementwise.few_turned_elements;
    if (space->tensors > 4 || (double)space->count <= few[space->sizes[lead] > 2]) return 4;
    const bool fills = (space->axes[0].extent | space->axes[1].extent) % LARGEST_EDGE == 0;
    return fills || space->sizes[lead] == 1 ? 16 : 8;
}

bool elementwise_plan_transpose(const call *bound, walk *space, int crossing, plan *made) {
    const int lead = bound->spec->input_count;
    for (int a = crossing; a > 1; a--) walk_swap_axes(space, a, a - 1);
    uint8_t access[MAX_OPERANDS] = {0};
    for (int i = 0; i < lead; i++)
        if (runs_along(space, i, 1)) access[i] = ACCESS_STAGED;

    vector_tile usual = {256, 1, usual_unroll(space, lead, made->arch)};
    const int threads = made->tile.values[TILE_THREADS] ? made->tile.values[TILE_THREADS] : 256;
    while (usual.unroll > 1 && is_power_of_two(threads) &&
           shared_bytes(space, access, choose_edges(space, threads * usual.unroll)) >
               PORTABLE_SHARED_BYTES)
        usual.unroll /= 2;
    made->tile.kernel = KERNEL_TRANSPOSE;
    const vector_tile split = vector_tile_complete(&made->tile, usual);
    if (!is_power_of_two(split.threads) || !is_power_of_two(split.unroll))
        return plan_pass_over(made,
                              "a transposed input needs a size and threads that are powers of 2");
    const edges tile_edges = choose_edges(space, split.threads * split.unroll);
    const int shared = shared_bytes(space, access, tile_edges);
    if (shared > PORTABLE_SHARED_BYTES)
        return plan_pass_over(made, "the transposed inputs would pass 48 KiB of shared memory");

    const int64_t widest =
        min_i64(min_i64(full_width(space), split.unroll), min_i64(tile_edges.x, tile_edges.y));
    int width = (int)widest;
    while (width > 1 && !suits_width(space, lead, access, width)) width /= 2;
    for (int i = 0; i < space->tensors && width > 1; i++) {
        if (access[i] == ACCESS_STAGED) continue;
        if (space->axes[0].strides[i] == 0) access[i] = ACCESS_SPLAT;
        if (moves_in_vectors(space, i, 0, width)) access[i] = ACCESS_ROW;
    }

    const int64_t across = divide_up(space->axes[0].extent, tile_edges.x);
    const int64_t down = divide_up(space->axes[1].extent, tile_edges.y);
    const int64_t blocks =
        across * down * (space->count / (space->axes[0].extent * space->axes[1].extent));
    if (blocks > MAX_BLOCKS) return plan_pass_over(made, TOO_MANY_BLOCKS);

    const bool wide = needs_wide_index(bound, space->count);
    const int batch_rank = (int)max_i64(space->rank - 2, 1);
    step *added = plan_add_step(made, &transpose, bound, blocks, split.threads);
    memcpy(added->kernel.access, access, sizeof access);
    step_use_shared(made, shared);
    STEP_CONSTANTS(made, TRANSPOSE_CONSTANTS, .THREADS = split.threads, .WIDTH = width,
                   .TILE_X = tile_edges.x, .TILE_Y = tile_edges.y, .BATCH_RANK = batch_rank,
                   .WIDE = wide);
    STEP_PARAMS(made, TransposeParams, .tiles_across = make_divisor(across, wide),
                .tiles_down = make_divisor(down, wide));
    step_add_arguments(made, bound, space->data);
    step_add_axes(made, space, NULL, 2 + batch_rank, wide);
    return true;
}
