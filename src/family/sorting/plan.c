/* Chooses a kernel by k and the row's length. Every kernel and tile gives the same result. */
#include "family/sorting/sorting.h"

enum { KERNEL_RADIX = GENERAL_KERNEL + 1, KERNEL_BITONIC, KERNEL_SELECT, KERNEL_WARP };
enum { AT_SPLITS, MOST_SPLITS = 1024 };
enum { MOST_WARP_ROUNDS = 32 };

static const strategy strategies[] = {
    [GENERAL_KERNEL] = {"general", "sorting/radix.cu", "sorting_radix", .pdl = true},
    [KERNEL_RADIX] = {"radix", "sorting/radix.cu", "sorting_radix", .pdl = true},
    [KERNEL_BITONIC] = {"bitonic", "sorting/short_rows.cu", "sorting_short_rows", .pdl = true},
    [KERNEL_SELECT] = {"select", "sorting/select.cu", "sorting_select", .pdl = true},
    [KERNEL_WARP] = {"warp", "sorting/warp.cu", "sorting_warp", .pdl = true},
};
static const strategy general_select = {"general", "sorting/select.cu", "sorting_select",
                                        .pdl = true};
static const strategy adding = {"add", "sorting/scatter_add.cu", "sorting_scatter_add",
                                .pdl = true};

static const char *const kernels[] = {"general", "radix", "bitonic", "select", "warp", NULL};

const tile_form sorting_tiles = {
    .kernels = kernels,
    .parameters = {[AT_SPLITS] = {"splits", 1, MOST_SPLITS, 1}},
    .search = {SEARCH_KERNELS(KERNEL_RADIX, KERNEL_BITONIC, KERNEL_SELECT, KERNEL_WARP),
               SEARCH_VALUES(AT_SPLITS, 1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 64, 128)},
};

/* What a call's steps share. */
typedef struct sorter {
    const call *call;
    const walk *axes; /* that lead to a row; in scatter_add, to an id */
    SortParams params;
    address entries, counters;
} sorter;

typedef struct launch_shape {
    int64_t blocks;
    int width, unroll, shared_bytes;
    bool joins;
} launch_shape;

static int key_bytes(const sorter *work) { return call_element_size(work->call, KEYS); }

static void start_step(plan *made, const sorter *work, const strategy *kernel, launch_shape shape) {
    const sorting_settings *settings = sorting_of(work->call->spec);
    plan_add_step(made, kernel, work->call, shape.blocks, SORT_THREADS);
    if (shape.shared_bytes) step_use_shared(made, shape.shared_bytes);
    STEP_CONSTANTS(made, SORT_CONSTANTS, .DESCENDING = settings->descending,
                   .SCATTERS = settings->op == OP_SCATTER_ADD, .WIDTH = shape.width,
                   .UNROLL = shape.unroll, .JOINS = shape.joins);
    const size_t at = STEP_COPY_PARAMS(made, SortParams, &work->params);
    step_bind(made, at + offsetof(SortParams, entries), work->entries);
    step_bind(made, at + offsetof(SortParams, counters), work->counters);
}

static void add_step(plan *made, const sorter *work, const strategy *kernel, launch_shape shape) {
    start_step(made, work, kernel, shape);
    step_add_arguments(made, work->call, work->axes->data);
    step_add_axes(made, work->axes, NULL, KILN_MAX_RANK, true);
}

/* A long row has tiles of equal size, and smaller ones where full ones would leave SMs idle. */
static bool plan_radix(plan *made, sorter *work, const target *gpu) {
    enum { LEAST_HELD = 4 };
    SortParams *p = &work->params;
    const bool scatters = sorting_of(work->call->spec)->op == OP_SCATTER_ADD;
    const int bytes = entry_bytes(key_bytes(work)), most = HELD_BYTES / bytes;
    const int64_t slices = divide_up(p->length, SORT_THREADS);
    const int64_t filling = max_i64(divide_up(p->rows * slices, gpu->sm_count), LEAST_HELD);
    p->held = divide_up(slices, divide_up(slices, slices > most ? min_i64(filling, most) : most));
    p->splits = divide_up(slices, p->held);
    /* The key of all ones, for a bad id, must differ from every row's in the digits sorted. */
    p->passes = min_i64(key_bytes(work),
                        scatters ? max_i64(divide_up(log2_up(p->table_rows + 1), 8), 1) : 8);
    const int64_t tiles = p->rows * p->splits, grids = p->splits > 1 ? p->passes + 1 : 1;
    if (tiles > MAX_BLOCKS / grids) {
        error_set("the sort needs more blocks than a grid has");
        return plan_refuse(made, KILN_ERROR_UNSUPPORTED);
    }
    if (p->splits > 1)
        work->counters = plan_add_zeroed_scratch(
            made, (size_t)(tiles * DIGITS * 8 + p->rows * p->passes * (DIGITS + 1) * 4));
    const int64_t buffers = p->splits > 1 ? min_i64(p->passes - !scatters, 2) : scatters;
    work->entries = plan_add_scratch(made, (size_t)(buffers * p->rows * p->length * bytes));
    made->tile =
        (tile){.kernel = made->tile.kernel == GENERAL_KERNEL ? GENERAL_KERNEL : KERNEL_RADIX};
    add_step(made, work, &strategies[made->tile.kernel],
             (launch_shape){tiles * grids, 1, most, RADIX_SHARED_BYTES, false});
    return true;
}

static bool plan_bitonic(plan *made, sorter *work) {
    enum { UNROLL = SORT_ENTRIES / SORT_THREADS };
    SortParams *p = &work->params;
    if (p->length > SORT_ENTRIES) return plan_pass_over(made, "a row has over 2,048 elements");
    p->shift = log2_up(max_i64(p->length, UNROLL));
    const int64_t blocks = divide_up(p->rows, SORT_ENTRIES >> p->shift);
    if (blocks > MAX_BLOCKS) return plan_pass_over(made, TOO_MANY_BLOCKS);
    made->tile = (tile){.kernel = KERNEL_BITONIC};
    add_step(made, work, &strategies[KERNEL_BITONIC],
             (launch_shape){blocks, 1, UNROLL, SORT_ENTRIES * entry_bytes(key_bytes(work)), false});
    return true;
}

/* A thread holds as many entries whether or not they come in vectors. */
static launch_shape holding(const sorter *work) {
    const int held = HELD_BYTES / entry_bytes(key_bytes(work)),
              width = VECTOR_BYTES / key_bytes(work);
    const bool aligned = work->params.strides[KEYS] == 1 && work->params.length % width == 0 &&
                         walk_is_aligned(work->axes, KEYS, -1, width);
    return (launch_shape){.width = aligned ? width : 1, .unroll = aligned ? held / width : held};
}

static bool suits_warp(const sorter *work) {
    const launch_shape shape = holding(work);
    return work->params.k <= MOST_WARP_ROUNDS &&
           work->params.length <= (int64_t)WARP_THREADS * shape.width * shape.unroll;
}

/* While each row can have a warp to itself, the call takes as long as one row, which a whole warp
 * does soonest. */
static bool plan_warp(plan *made, sorter *work) {
    enum { FEW_ROWS = 512 };
    if (!suits_warp(work))
        return plan_pass_over(made, "a warp holds too few elements, or k is over 32");
    launch_shape shape = holding(work);
    const int held = shape.width * shape.unroll;
    const bool few = work->params.rows <= FEW_ROWS &&
                     work->params.length <= (int64_t)WARP_THREADS * held / 2 && shape.unroll > 1;
    if (few) shape.unroll /= 2;
    work->params.shift = log2_up(few ? WARP_THREADS : divide_up(work->params.length, held));
    shape.blocks = divide_up(work->params.rows, SORT_THREADS >> work->params.shift);
    if (shape.blocks > MAX_BLOCKS) return plan_pass_over(made, TOO_MANY_BLOCKS);
    shape.shared_bytes = WARP_SHARED_BYTES >> few;
    made->tile = (tile){.kernel = KERNEL_WARP};
    add_step(made, work, &strategies[KERNEL_WARP], shape);
    return true;
}

static launch_shape selecting(const sorter *work, int width) {
    return (launch_shape){.blocks = work->params.rows,
                          .width = width,
                          .unroll = HELD_BYTES / 2 / entry_bytes(key_bytes(work)),
                          .shared_bytes = select_shared_bytes(key_bytes(work))};
}

/* Sorting every row whole would need scratch memory of several times the size of x. */
static bool plan_general_top_k(plan *made, sorter *work) {
    if (work->params.rows > MAX_BLOCKS) {
        error_set("top_k has more rows than a grid has blocks");
        return plan_refuse(made, KILN_ERROR_UNSUPPORTED);
    }
    work->params.splits = 1;
    made->tile = (tile){.kernel = GENERAL_KERNEL};
    add_step(made, work, &general_select, selecting(work, 1));
    return true;
}

/* The splits fill the GPU, but leave the block that joins them only a few chunks. */
static bool plan_select(plan *made, sorter *work, const target *gpu) {
    enum { UNSPLIT_CHUNKS = 2, LONG_SPLIT = 8 /* chunks */, MOST_JOINED = 8192 /* entries */ };
    SortParams *p = &work->params;
    if (p->k > MOST_SELECTED) return plan_pass_over(made, "k is over 1,024");
    launch_shape shape =
        selecting(work, p->strides[KEYS] == 1 ? VECTOR_BYTES / key_bytes(work) : 1);
    const int64_t chunk = (int64_t)SORT_THREADS * shape.width * shape.unroll,
                  chunks = divide_up(p->length, chunk);
    /* Splits bring a second kernel, so no GPU has them where a build machine would not. */
    const int64_t sms = min_i64(gpu->sm_count, usual_sm_count(gpu));
    /* With a large k, sorting takes most of the time, and each split has as much of it. Each
     * also starts with no bound, so only long ones repay the last block of an SM. */
    const bool brief = chunks < LONG_SPLIT * SORT_BLOCKS_PER_SM * sms / p->rows;
    const int sharing = p->k < SORT_THREADS ? SORT_BLOCKS_PER_SM - brief : 1;
    const int64_t usual = min_i64(sharing * sms / p->rows, MOST_JOINED / p->k);
    const int64_t wanted = made->tile.values[AT_SPLITS] ? made->tile.values[AT_SPLITS]
                           : chunks > UNSPLIT_CHUNKS    ? min_i64(usual, MOST_SPLITS)
                                                        : 1;
    p->splits = max_i64(min_i64(wanted, chunks), 1);
    if (p->rows > MAX_BLOCKS / p->splits) return plan_pass_over(made, TOO_MANY_BLOCKS);
    made->tile = (tile){KERNEL_SELECT, {[AT_SPLITS] = (int32_t)p->splits}};
    if (p->splits > 1)
        work->entries = plan_add_scratch(
            made, (size_t)(p->rows * p->splits * p->k * entry_bytes(key_bytes(work))));
    shape.blocks = p->rows * p->splits;
    add_step(made, work, &strategies[KERNEL_SELECT], shape);
    if (p->splits > 1)
        add_step(made, work, &strategies[KERNEL_SELECT],
                 (launch_shape){p->rows, 1, shape.unroll, shape.shared_bytes, true});
    return true;
}

/* The axes of x from `first` up to `end`, which tensor `other` has from its axis `from` on. */
static void walk_addends(walk *space, const call *bound, int first, int end, int other, int from) {
    const kiln_tensor *x = bound->tensors[ADDENDS];
    walk_start(space, bound);
    for (int axis = end - 1; axis >= first; axis--) {
        int64_t *strides = walk_add_axis(space, x->shape[axis]);
        strides[KEYS] = strides[TABLE] = 0;
        strides[ADDENDS] = x->strides[axis];
        strides[other] = bound->tensors[other]->strides[axis - first + from];
    }
    walk_collapse(space);
    if (space->count == 1) memset(space->axes[0].strides, 0, sizeof space->axes[0].strides);
}

static bool plan_scatter_add(const call *bound, const target *gpu, plan *made) {
    enum { BLOCKS_PER_SM = 256, UNALIGNED_LANES = 4, LEAST_THREADS = 8 /* of a row */ };
    const kiln_tensor *table = bound->tensors[TABLE];
    const int id_rank = bound->tensors[KEYS]->rank;
    if (made->tile.kernel > KERNEL_RADIX)
        return plan_pass_over(made, "scatter_add sorts all its ids");
    walk ids, row;
    walk_addends(&ids, bound, 0, id_rank, KEYS, 0);
    walk_addends(&row, bound, id_rank, bound->tensors[ADDENDS]->rank, TABLE, 1);
    const address none = {SOURCE_SCRATCH, 0};
    sorter work = {
        bound,
        &ids,
        {.rows = 1, .rank = ids.rank, .length = ids.count, .table_rows = table->shape[0]},
        none,
        none};
    for (int i = 0; i < SORTING_TENSORS && ids.rank == 1; i++)
        work.params.strides[i] = ids.axes[0].strides[i];
    if (!plan_radix(made, &work, gpu)) return false;

    const int full = VECTOR_BYTES / call_element_size(bound, TABLE);
    const int64_t row_stride = table->shape[0] > 1 ? table->strides[0] : 0;
    const bool aligned =
        made->tile.kernel != GENERAL_KERNEL && row.axes[0].strides[ADDENDS] == 1 &&
        row.axes[0].strides[TABLE] == 1 && (row.axes[0].extent | row_stride) % full == 0 &&
        walk_is_aligned(&row, ADDENDS, 0, full) && walk_is_aligned(&row, TABLE, 0, full) &&
        walk_is_aligned(&ids, ADDENDS, -1, full);
    const bool has_lanes = made->tile.kernel != GENERAL_KERNEL &&
                           row.count >= (int64_t)UNALIGNED_LANES * LEAST_THREADS;
    const int width = aligned ? full : has_lanes ? UNALIGNED_LANES : 1;
    const int64_t vectors = divide_up(row.count, width);
    const int64_t blocks = min_i64(divide_up(ids.count * vectors, SORT_THREADS),
                                   (int64_t)BLOCKS_PER_SM * gpu->sm_count);
    start_step(made, &work, &adding, (launch_shape){.blocks = blocks, .width = width, .unroll = 4});
    if (aligned) made->steps[made->step_count - 1].kernel.access[TABLE] = ACCESS_ROW;
    STEP_PARAMS(made, ScatterParams, .vectors = make_divisor(vectors, true),
                .row_length = row.count, .row_rank = row.rank, .row_stride = row_stride,
                .reports = sorting_of(bound->spec)->reports);
    step_add_fault_record(made);
    step_add_arguments(made, bound, row.data);
    step_add_axes(made, &row, &ids, KILN_MAX_RANK + 1, true);
    return true;
}

bool sorting_plan(const call *bound, const target *gpu, plan *made) {
    if (bound->extents[VALUES].count == 0) return true; /* which is also ADDENDS */
    if (sorting_of(bound->spec)->op == OP_SCATTER_ADD) return plan_scatter_add(bound, gpu, made);
    row_axes axes;
    row_space space;
    const address none = {SOURCE_SCRATCH, 0};
    sorter work = {bound, &space.outer, {0}, none, none};
    SortParams *p = &work.params;
    int64_t k = 0;
    (void)sorting_axes(bound, &axes, &k);
    p->k = k;
    row_space_build(&space, bound, &axes);
    p->rows = space.outer.count;
    p->rank = space.outer.rank;
    p->length = space.inner.count;
    for (int i = 0; i < SORTING_TENSORS; i++) p->strides[i] = space.inner.axes[0].strides[i];

    /* Selecting pays where it leaves out most of a row that would fill half a block's list. With
     * the longest lists, it takes as long as a full sort of two million elements. */
    enum { SOON_SORTED = 1 << 21 };
    const bool selects =
        p->k <= (p->rows * p->length > SOON_SORTED ? MOST_SELECTED : MOST_SELECTED / 2) &&
        2 * p->k <= p->length && 2 * p->length >= SORT_ENTRIES;
    /* A radix sort has a cost for each digit of each row, which short rows do not repay. */
    const bool is_short = p->length <= (int64_t)DIGITS / 2 * key_bytes(&work);
    const int kernel = made->tile.kernel              ? made->tile.kernel
                       : made->tile.values[AT_SPLITS] ? KERNEL_SELECT
                       : suits_warp(&work)            ? KERNEL_WARP
                       : selects                      ? KERNEL_SELECT
                       : is_short                     ? KERNEL_BITONIC
                                                      : KERNEL_RADIX;
    if (kernel == GENERAL_KERNEL && sorting_of(bound->spec)->op == OP_TOP_K &&
        p->k <= MOST_SELECTED)
        return plan_general_top_k(made, &work);
    if (kernel == KERNEL_WARP) return plan_warp(made, &work);
    if (kernel == KERNEL_BITONIC) return plan_bitonic(made, &work);
    return kernel == KERNEL_SELECT ? plan_select(made, &work, gpu) : plan_radix(made, &work, gpu);
}
