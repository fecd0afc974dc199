/* Plans the kernel for expressions with coordinates or subscripts. */
#include "family/elementwise/elementwise.h"

static const strategy indexed = {
    .name = "indexed",
    .template = "elementwise/indexed.cu",
    .entry = "elementwise_indexed",
    .pdl = true,
};

enum {
    THREADS = 256,
    STACK_THREADS = 128, /* a stack takes many registers, so smaller blocks fill an SM better */
    STACK_ROWS = 4,
    LAYERS = 4,
    LAYER_LANES = 8,                 /* more would spill */
    LEAST_LAYERED_VECTORS = 1 << 20, /* their threads fill a large GPU */
    LEAST_BANDS = 16,
    RAGGED_VECTORS = 4, /* in a shorter row, too many lanes would lie outside it */
};

typedef struct layout {
    int width;
    bool ragged;
    uint8_t access[MAX_OPERANDS];
} layout;

static int64_t first_element(const walk *space, int tensor) {
    return space->data[tensor].offset / space->sizes[tensor];
}

/* Whether a tensor's vectors are aligned wherever those of the tensor `like` are. */
static bool keeps_step(const walk *space, int tensor, int like, int width) {
    int64_t apart = first_element(space, tensor) - first_element(space, like);
    for (int a = 1; a < space->rank; a++)
        apart |= space->axes[a].strides[tensor] - space->axes[a].strides[like];
    return (apart & (width - 1)) == 0;
}

static access_kind choose_access(const spec *op, const walk *space, int tensor,
                                 const layout *chosen) {
    const int64_t stride = space->axes[0].strides[tensor];
    if (stride == 0) return ACCESS_SPLAT;
    if (stride != 1 || chosen->width == 1) return ACCESS_GATHER;
    const bool aligned = keeps_step(space, tensor, op->input_count, chosen->width);
    if (tensor < op->tensor_count) return aligned ? ACCESS_ROW : ACCESS_GATHER;
    /* Past the end of a row, a coordinate is harmless, but the offset of "..." is not. */
    if (chosen->ragged && tensor >= op->tensor_count + op->program.coordinate_count)
        return ACCESS_GATHER;
    return aligned ? ACCESS_ROW : ACCESS_SHIFTED;
}

static bool try_layout(const spec *op, const walk *space, int width, layout *chosen) {
    const int64_t length = space->axes[0].extent;
    chosen->width = width;
    chosen->ragged = length % width != 0 || !walk_is_aligned(space, op->input_count, 0, width);
    bool suits = !chosen->ragged || length >= (int64_t)RAGGED_VECTORS * width;
    for (int i = 0; i < space->tensors; i++) {
        chosen->access[i] = (uint8_t)choose_access(op, space, i, chosen);
        if (i >= op->input_count && i < op->tensor_count) suits &= chosen->access[i] == ACCESS_ROW;
    }
    return suits || width == 1;
}

static layout choose_layout(const spec *op, const walk *space, int width) {
    layout chosen = {0};
    while (!try_layout(op, space, width, &chosen)) width /= 2;
    return chosen;
}

/* An input that stands still along a row takes no room in a vector. */
static int widest_vector(const walk *space) {
    int size = 1;
    for (int i = 0; i < space->tensors; i++)
        if (space->axes[0].strides[i] != 0 && space->sizes[i] > size) size = space->sizes[i];
    return VECTOR_BYTES / size;
}

/* An outer axis along which every long function gives the same results; else 0. */
static int find_stack_axis(const spec *op, const walk *space) {
    for (int a = 1; a < space->rank && op->indexing.long_sources; a++) {
        bool moves = false;
        for (int i = 0; i < space->tensors; i++)
            moves |= op->indexing.long_sources & operand_bit(i) && space->axes[a].strides[i] != 0;
        if (!moves && space->axes[a].extent >= STACK_ROWS - 1) return a;
    }
    return 0;
}

/* The outermost axis's extent in each of so many layers, or 0 if layers do not suit the call. It is
 * a multiple of the width, so that all layers are aligned alike. Layers leave a thread few
 * registers, so they are only for ops that move data by subscripts. */
static int64_t layer_extent(const spec *op, const walk *space, const layout *chosen, int layers) {
    const walk_axis *outer = &space->axes[space->rank - 1];
    const int coordinates = op->program.coordinate_count;
    if (!chosen->ragged || space->rank < 2 || coordinates == 0 || layers < LAYERS ||
        chosen->width > LAYER_LANES || op->indexing.long_sources ||
        op->tensor_count > op->input_count + 1)
        return 0;
    for (int i = 0; i < op->input_count; i++)
        if (!op->program.variables[i].subscripted) return 0;
    for (int i = 0; i < coordinates; i++)
        if (outer->strides[op->tensor_count + i] != 0) return 0;
    const int64_t extent =
        divide_up(outer->extent, (int64_t)layers * chosen->width) * chosen->width;
    return extent * layers - outer->extent <= outer->extent / 8 ? extent : 0;
}

/* Enough vectors for 16 bytes of the first output, so that each thread keeps as much in flight. One
 * that widens a lone input takes twice as many, as a cast does in stream.c. */
static int usual_unroll(const walk *space, int lead, int width) {
    const int bytes = VECTOR_BYTES << (lead == 1 && space->sizes[0] < space->sizes[lead]);
    return (int)min_i64(bytes / (width * space->sizes[lead]), 4);
}

bool elementwise_plan_indexed(const call *bound, walk *space, plan *made) {
    const spec *op = bound->spec;
    const int lead = op->input_count;
    layout chosen = choose_layout(op, space, widest_vector(space));
    const int stack_axis = chosen.ragged || chosen.width == 1 ? 0 : find_stack_axis(op, space);
    const bool wants_layers = chosen.width == LAYER_LANES &&
                              space->count / LAYER_LANES >= LEAST_LAYERED_VECTORS &&
                              layer_extent(op, space, &chosen, LAYERS);
    const int unroll = stack_axis     ? STACK_ROWS
                       : wants_layers ? LAYERS
                                      : usual_unroll(space, lead, chosen.width);
    made->tile.kernel = KERNEL_INDEXED;
    vector_tile split = vector_tile_complete(
        &made->tile, (vector_tile){stack_axis ? STACK_THREADS : THREADS, chosen.width, unroll});
    chosen = choose_layout(op, space, split.width);
    split.unroll *= split.width / chosen.width;
    const bool stacked = stack_axis && split.unroll > 1 && chosen.width > 1 && !chosen.ragged;
    for (int a = stacked ? stack_axis : 0; a > 1; a--) walk_swap_axes(space, a, a - 1);

    const int64_t length = space->axes[0].extent, height = stacked ? space->axes[1].extent : 1;
    const int64_t row_vectors =
        divide_up(length + (chosen.ragged ? chosen.width - 1 : 0), chosen.width);
    const int64_t stacks = divide_up(height, split.unroll);
    const int64_t all_rows = space->count / (length * height);
    const int64_t layer = layer_extent(op, space, &chosen, split.unroll);
    int64_t rows = all_rows;
    if (layer) {
        walk_axis *outer = &space->axes[space->rank - 1];
        rows = all_rows / outer->extent * layer;
        outer->extent = layer;
    }
    /* A band has a row for each thread of a warp, unless filling the last would waste much. */
    const int band =
        chosen.ragged && rows >= LEAST_BANDS * (int64_t)WARP_THREADS ? WARP_THREADS : 1;
    const int64_t vectors = divide_up(rows, band) * band * row_vectors * stacks;
    const int64_t blocks =
        divide_up(vectors, (int64_t)split.threads * (stacked || layer ? 1 : split.unroll));
    if (blocks > MAX_BLOCKS) return plan_pass_over(made, TOO_MANY_BLOCKS);

    const bool wide = needs_wide_index(bound, space->count);
    variant *kernel = &plan_add_step(made, &indexed, bound, blocks, split.threads)->kernel;
    memcpy(kernel->access, chosen.access, sizeof chosen.access);
    kernel->vectors = (vector_form){
        .lanes = (uint8_t)chosen.width, .guarded = true, .stacked = stacked, .narrow = !wide};
    STEP_CONSTANTS(made, INDEXED_CONSTANTS, .THREADS = split.threads, .WIDTH = chosen.width,
                   .UNROLL = split.unroll, .RANK = space->rank, .WIDE = wide,
                   .RAGGED = chosen.ragged, .STACKED = stacked,
                   .LAYERED = layer ? op->program.coordinate_count : 0);
    STEP_PARAMS(made, IndexedParams, .vectors = vectors,
                .skew = first_element(space, lead) & (chosen.width - 1),
                .row_vectors = make_divisor(band * row_vectors, wide),
                .stacks = make_divisor(stacks, wide), .rows = rows, .all_rows = all_rows,
                .band_shift = __builtin_ctz((unsigned)band),
                .inner_vectors = make_divisor(max_i64(row_vectors - ROW_EDGE_VECTORS, 1), wide));
    step_add_arguments(made, bound, space->data);
    step_add_axes(made, space, NULL, space->rank, wide);
    return true;
}
