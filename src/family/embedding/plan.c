/* One index space covers the ids' axes and a row's. The ids stand still along a row's axes, and
 * the table along the ids' axes, where an id adds its own offset instead. */
#include "family/embedding/embedding.h"
#include "plan/vector_tile.h"
#include "plan/walk.h"

static const strategy general = {
    .name = "general",
    .template = "embedding/general.cu",
    .entry = "embedding_general",
    .pdl = true,
};

static const strategy rows = {
    .name = "rows",
    .template = "embedding/rows.cu",
    .entry = "embedding_rows",
    .pdl = true,
};

static const strategy packed = {
    .name = "packed",
    .template = "embedding/packed.cu",
    .entry = "embedding_packed",
    .pdl = true,
};

static void build_space(const call *bound, walk *space) {
    const embedding_settings *settings = embedding_of(bound->spec);
    const kiln_tensor *ids = bound->tensors[IDS], *table = bound->tensors[settings->table];
    const kiln_tensor *listed = bound->tensors[settings->rows];
    walk_start(space, bound);
    for (int axis = listed->rank - 1; axis >= 0; axis--) {
        if (listed->shape[axis] == 1) continue;
        const bool in_row = axis >= ids->rank;
        int64_t *strides = walk_add_axis(space, listed->shape[axis]);
        strides[IDS] = in_row ? 0 : ids->strides[axis];
        strides[settings->table] =
            in_row && embedding_rows(bound) > 0
                ? table->strides[axis - ids->rank + embedding_id_axes(bound->spec)]
                : 0;
        if (settings->scale)
            strides[settings->scale] = walk_stride(bound, settings->scale, listed->rank, axis);
        strides[settings->rows] = listed->strides[axis];
    }
    walk_follow(space, settings->rows);
    walk_collapse(space);
}

/* Of an axis that the ids run along. */
static int64_t id_stride(const call *bound, int axis) {
    const kiln_tensor *table = bound->tensors[embedding_of(bound->spec)->table];
    return axis >= 0 && table->shape[axis] > 1 ? table->strides[axis] : 0;
}

static int64_t row_stride(const call *bound) {
    return id_stride(bound, embedding_id_axes(bound->spec) - 1);
}
static int64_t page_stride(const call *bound) {
    return id_stride(bound, embedding_id_axes(bound->spec) - 2);
}

/* How many neighbouring elements can move as one unit. They share one scale. */
static int unit_width(const call *bound, const walk *space) {
    const embedding_settings *settings = embedding_of(bound->spec);
    const walk_axis *inner = &space->axes[0];
    if (inner->strides[IDS] != 0 || inner->strides[settings->table] != 1 ||
        inner->strides[settings->rows] != 1 ||
        (settings->scale && inner->strides[settings->scale] != 0))
        return 1;
    int width = VECTOR_BYTES / space->sizes[settings->rows];
    while ((inner->extent | row_stride(bound) | page_stride(bound)) & (width - 1) ||
           !walk_is_aligned(space, settings->table, 0, width) ||
           !walk_is_aligned(space, settings->rows, 0, width))
        width /= 2;
    return width;
}

static void count_in_units(const embedding_settings *settings, walk *space, int width) {
    space->count /= width;
    space->axes[0].extent /= width;
    for (int a = 1; a < space->rank; a++) {
        space->axes[a].strides[settings->table] /= width;
        space->axes[a].strides[settings->rows] /= width;
    }
}

static id_kind id_kind_of(const call *bound) {
    const kiln_dtype dtype = bound->tensors[IDS]->dtype;
    return dtype == KILN_I32 ? ID_I32 : dtype == KILN_U32 ? ID_U32 : ID_I64;
}

/* The constants and parameters that every kernel has. A unit is `width` elements. */
static void describe_table(plan *made, const call *bound, const walk *space, int threads,
                           int width) {
    const embedding_settings *settings = embedding_of(bound->spec);
    const kiln_tensor *table = bound->tensors[settings->table];
    const quantized_rows from = !settings->scale            ? COPIED
                                : bound->dtype == KILN_F16  ? FROM_F16
                                : bound->dtype == KILN_BF16 ? FROM_BF16
                                                            : FROM_F32;
    STEP_CONSTANTS(made, TABLE_CONSTANTS, .THREADS = threads, .SCATTER = settings->scatter,
                   .RULE = (int32_t)settings->out_of_range, .PAGED = settings->paged,
                   .UNIT_BYTES = width * space->sizes[settings->rows], .QUANTIZED = (int32_t)from,
                   .E5M2 = settings->scale && table->dtype == KILN_F8_E5M2);
    const size_t at = STEP_PARAMS(
        made, TableParams, .rows = embedding_rows(bound), .row_stride = row_stride(bound) / width,
        .page_stride = page_stride(bound) / width,
        .page_size = make_divisor(settings->paged ? max_i64(table->shape[1], 1) : 1, true));
    for (size_t i = 0; i < (size_t)space->tensors; i++)
        step_bind(made, at + offsetof(TableParams, data) + i * sizeof(void *), space->data[i]);
    step_add_fault_record(made);
}

static bool is_wide(const call *bound) {
    return needs_wide_index(bound, bound->extents[embedding_of(bound->spec)->rows].count);
}

static bool plan_rows(const call *bound, walk *space, int width, plan *made) {
    const embedding_settings *settings = embedding_of(bound->spec);
    made->tile.kernel = KERNEL_ROWS;
    const int unroll = width * space->sizes[settings->rows] == VECTOR_BYTES ? 1 : 8;
    const vector_tile split = vector_tile_complete(&made->tile, (vector_tile){256, width, unroll});
    count_in_units(settings, space, split.width);
    const int64_t blocks = divide_up(space->count, (int64_t)split.threads * split.unroll);
    if (blocks > MAX_BLOCKS) return plan_pass_over(made, TOO_MANY_BLOCKS);

    const int rank = (int)max_i64(space->rank, 2); /* one id then shares a batch's kernel */
    plan_add_step(made, &rows, bound, blocks, split.threads);
    describe_table(made, bound, space, split.threads, split.width);
    STEP_CONSTANTS(made, FAST_TABLE_CONSTANTS, .UNROLL = split.unroll, .WIDE = is_wide(bound),
                   .ID_TYPE = (int32_t)id_kind_of(bound), .RANK = rank);
    STEP_PARAMS(made, ListParams, .count = space->count);
    step_add_axes(made, space, NULL, rank, is_wide(bound));
    return true;
}

static bool can_pack(const embedding_settings *settings, const walk *space, int width) {
    const int size = space->sizes[settings->table];
    const walk_axis *row = &space->axes[0];
    return !settings->scatter && !settings->paged && width * size < VECTOR_BYTES &&
           space->rank == 2 && row->strides[IDS] == 0 && row->strides[settings->table] == 1 &&
           space->axes[1].strides[settings->table] == 0 && row->extent * size >= VECTOR_BYTES &&
           walk_is_dense(space, settings->rows) &&
           address_is_aligned(space->data[settings->rows], VECTOR_BYTES);
}

static bool plan_packed(const call *bound, walk *space, int width, plan *made) {
    const embedding_settings *settings = embedding_of(bound->spec);
    const int full = VECTOR_BYTES / space->sizes[settings->table];
    made->tile.kernel = KERNEL_PACKED;
    const vector_tile split = vector_tile_complete(&made->tile, (vector_tile){128, full, 2});
    if (split.width != full) return plan_pass_over(made, "a thread's share is not whole vectors");
    const int64_t blocks = divide_up(space->count, made->tile.values[TILE_SIZE]);
    if (blocks > MAX_BLOCKS) return plan_pass_over(made, TOO_MANY_BLOCKS);

    count_in_units(settings, space, width);
    plan_add_step(made, &packed, bound, blocks, split.threads);
    describe_table(made, bound, space, split.threads, width);
    STEP_CONSTANTS(made, FAST_TABLE_CONSTANTS, .UNROLL = split.unroll, .WIDE = is_wide(bound),
                   .ID_TYPE = (int32_t)id_kind_of(bound));
    STEP_PARAMS(made, ListParams, .count = space->count);
    STEP_PARAMS(made, PackedParams,
                .row_length = make_divisor(space->axes[0].extent, is_wide(bound)),
                .id_stride = space->axes[1].strides[IDS]);
    return true;
}

bool embedding_plan(const call *bound, const target *gpu, plan *made) {
    const embedding_settings *settings = embedding_of(bound->spec);
    if (bound->extents[settings->rows].count == 0) return true;
    walk space;
    build_space(bound, &space);

    const tile wanted = made->tile;
    if (wanted.kernel == GENERAL_KERNEL) {
        const step *added = plan_add_general_step(made, &general, bound, gpu, &space);
        step_ignore_dtype(made, bound, IDS);
        describe_table(made, bound, &space, (int)added->threads, 1);
        STEP_PARAMS(made, IdParams, .id_type = id_kind_of(bound));
        step_add_axes(made, &space, NULL, KILN_MAX_RANK, true);
        return true;
    }

    const int width = unit_width(bound, &space);
    const bool packable = wanted.kernel != KERNEL_ROWS && can_pack(settings, &space, width);
    if (wanted.kernel == KERNEL_PACKED)
        return packable ? plan_packed(bound, &space, width, made)
                        : plan_pass_over(made, "only a gather of unaligned rows can be packed");
    if (packable && plan_packed(bound, &space, width, made)) return true;
    made->tile = wanted;
    made->passed_over = NULL;
    return plan_rows(bound, &space, width, made);
}
