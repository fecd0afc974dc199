/* Plans a scan. As for a reduction, no choice depends on the count of SMs. */
#include "family/reduce/reduce.h"
#include "templates/reduce/scan_params.h"

#define SCAN(name)                                                                                 \
    { name, "reduce/scan.cu", "reduce_scan", .slots = reduce_slots, .pdl = true }

enum { KERNEL_SHORT = KERNEL_ACROSS + 1 };

static const strategy strategies[] = {
    [GENERAL_KERNEL] = SCAN("general"),
    [KERNEL_ALONG] = SCAN("along"),
    [KERNEL_ACROSS] = SCAN("across"),
    [KERNEL_SHORT] = {"short", "reduce/short_scan.cu", "reduce_short_scan", .slots = reduce_slots,
                      .pdl = true},
};

static const char *const kernels[] = {"general", "along", "across", "short", NULL};

const tile_form scan_tiles = {
    .kernels = kernels,
    .parameters = ROW_TILE_PARAMETERS(2),
    .check = row_tile_check,
    .search = {SEARCH_KERNELS(KERNEL_ALONG, KERNEL_ACROSS, KERNEL_SHORT),
               SEARCH_VALUES(ROW_TILE_THREADS, 128, 256, 512),
               SEARCH_VALUES(ROW_TILE_UNROLL, 1, 2, 4, 8), ROW_GROUP_SEARCH,
               SEARCH_VALUES(ROW_TILE_SPLITS, 1, 2)},
};

enum {
    THREADS = 256,
    LARGE_BLOCK = 512,
    TERM_BYTES = 128,          /* of a thread's registers, for a chunk's terms */
    LINE_VECTORS = 8,          /* side by side, they read a whole cache line */
    FILLING_THREADS = 1 << 17, /* the largest GPUs run twice as many at once */
    MOST_CHUNKS = 256, /* that one block takes in turn, which bounds a running sum's error */
    MOST_SHARED_BYTES = 48 << 10,
    LONG_SCAN = 1 << 21, /* vectors, which fill the GPU several times over in the largest chunks */
    LONGEST_SHORT_ROW = 128,
    WIDEST_SHORT_VECTOR = 8,
    SHORT_TERM_BYTES = 64, /* of shared memory, for each thread */
};

static int partial_bytes(const spec *op, const plan *made) {
    const reduce_settings *settings = reduce_of(op);
    const term_kind terms = reduce_terms(op, made->dtype);
    if (terms == TERMS_CHECKED || settings->op == REDUCE_PROD) return 16;
    const int number = terms == TERMS_WHOLE || settings->in_f64 ? 8 : dtype_size(made->real);
    return settings->op == REDUCE_LOGSUMEXP ? 2 * number : number;
}

/* Gives whether blocks should share a row. */
static bool fit_along(const tile *chosen, const row_layout *layout, row_groups *groups) {
    const int threads = row_tile_value(chosen, ROW_TILE_THREADS, THREADS);
    const int64_t one_chunk = power_of_two_up(divide_up(layout->vectors, groups->unroll));
    row_groups_fit(chosen, THREADS, min_i64(max_i64(one_chunk, row_least_group(layout)), threads),
                   groups);
    groups->most_threads = (int)max_i64(groups->threads, THREADS);
    const bool fills = layout->planned_groups >= 2 * FILLING_THREADS / groups->group;
    return groups->group == groups->threads &&
           (!fills || one_chunk > (int64_t)MOST_CHUNKS * groups->group);
}

/* A block reads a cache line of each place. Looking back costs a launch to clear the totals, so
 * rows of a few chunks stay whole. It also takes a thread for each of 32 totals. */
static bool fit_across(const tile *chosen, const row_layout *layout, int bytes,
                       row_groups *groups) {
    enum { UNSPLIT_CHUNKS = 4 };
    const int large =
        LARGE_BLOCK * layout->width * bytes <= MOST_SHARED_BYTES / 2 ? LARGE_BLOCK : THREADS;
    const int64_t side = min_i64(power_of_two_up(layout->planned_groups), LINE_VECTORS);
    const int64_t one_chunk = power_of_two_up(divide_up(layout->vectors, groups->unroll));
    const int64_t filling =
        max_i64(divide_up(FILLING_THREADS, layout->planned_groups), one_chunk / MOST_CHUNKS);
    const int64_t whole = min_i64(min_i64(one_chunk, power_of_two_up(filling)), large / side);
    const bool splits =
        row_tile_value(chosen, ROW_TILE_SPLITS,
                       1 + (filling >= WARP_THREADS && one_chunk > UNSPLIT_CHUNKS * whole)) > 1;
    const int threads = splits && layout->width > 1 ? THREADS : large;
    row_groups_fit(chosen, threads, splits ? threads / side : whole, groups);
    groups->most_threads = (int)max_i64(groups->threads, threads);
    return splits;
}

static row_groups choose_groups(const tile *chosen, const row_layout *layout, int bytes) {
    const int64_t most = max_i64(TERM_BYTES / (layout->width * bytes), 1);
    /* Blocks that look back hold their chunks while they wait, so large ones keep memory busy. */
    const bool is_long = layout->vectors >= LONG_SCAN / layout->planned_groups &&
                         layout->planned_groups < 2 * FILLING_THREADS / THREADS;
    int64_t usual = min_i64(
        most, layout->across || (!layout->general && (layout->width == 1 || is_long)) ? 8 : 4);
    /* A vector past the row's end takes as many instructions as any other. */
    if (!layout->across && layout->width > 1)
        usual =
            min_i64(usual, power_of_two_up(divide_up(layout->vectors, row_least_group(layout))));
    row_groups groups = {.unroll = row_tile_value(chosen, ROW_TILE_UNROLL, usual), .splits = 1};
    const bool splits = layout->across ? fit_across(chosen, layout, bytes, &groups)
                                       : fit_along(chosen, layout, &groups);
    if (row_tile_value(chosen, ROW_TILE_SPLITS, 1 + splits) > 1)
        groups.splits = divide_up(layout->vectors, (int64_t)groups.group * groups.unroll);
    return groups;
}

/* Half an SM's threads, where their terms and a plain merge fit the registers that this leaves.
 * Eight rows' totals need more. */
static int least_blocks(const call *bound, const row_layout *layout, const row_groups *groups,
                        int bytes) {
    const bool is_lean = bound->spec->input_count == 1 && bytes == 4 && layout->width > 1 &&
                         groups->unroll * layout->width * bytes <= TERM_BYTES;
    const int threads = layout->across && layout->width > 4 ? MAX_THREADS * 3 / 4 : MAX_THREADS;
    return is_lean && groups->splits > 1 ? (int)max_i64(threads / groups->most_threads, 1) : 1;
}

static int64_t published_totals(int64_t splits) {
    int64_t count = 0;
    for (; splits > 1; splits = divide_up(splits, WARP_THREADS)) count += splits;
    return count;
}

static void add_constants(plan *made, const spec *op, int blocks, bool looks_back) {
    const reduce_settings *settings = reduce_of(op);
    STEP_CONSTANTS(made, REDUCE_CONSTANTS, .OP = (int32_t)settings->op,
                   .TERMS = (int32_t)reduce_terms(op, made->dtype),
                   .STORES_BOOL = op->operands[op->input_count].is_bool);
    STEP_CONSTANTS(made, SCAN_CONSTANTS, .BLOCKS = blocks, .LOOKS_BACK = looks_back,
                   .IN_F64 = settings->in_f64, .EXCLUSIVE = settings->exclusive,
                   .REVERSE = settings->reverse, .PARTIAL_BYTES = partial_bytes(op, made));
}

/* The width of the vectors in which the kernel `short` would move every tensor; 0 if it cannot.
 * Rows of whole vectors would meet in the banks of shared memory, and suit `along` as they are. */
static int short_width(const row_space *space) {
    const spec *op = space->call->spec;
    const walk *inner = &space->inner, *outer = &space->outer;
    if (op->batch_invariant || spec_is_indexed(op) || inner->count > LONGEST_SHORT_ROW ||
        inner->rank > 1 || outer->rank > 1)
        return 0;
    int width = WIDEST_SHORT_VECTOR;
    for (int i = 0; i < outer->tensors; i++) {
        if (inner->axes[0].strides[i] != 1 || outer->axes[0].strides[i] != inner->count ||
            !address_is_aligned(outer->data[i], VECTOR_BYTES))
            return 0;
        width = (int)min_i64(width, VECTOR_BYTES / outer->sizes[i]);
    }
    return inner->count % width != 0 ? width : 0;
}

static bool plan_short(const row_space *space, plan *made) {
    const spec *op = space->call->spec;
    const int width = short_width(space), bytes = partial_bytes(op, made);
    if (!width)
        return plan_pass_over(made, "its kernel takes only contiguous rows of up to 128 elements "
                                    "that are no whole vectors, without batch_invariant");
    const row_groups groups = {
        THREADS, (int)max_i64(SHORT_TERM_BYTES / (width * bytes), 1), THREADS, 1, false, THREADS};
    const int64_t length = space->inner.count, held = (int64_t)THREADS * groups.unroll * width;
    const ShortScanParams params = {.elements = space->outer.count * length,
                                    .block_elements = held / (width * length) * width * length};
    const row_layout layout = {.width = width,
                               .groups = divide_up(params.elements, params.block_elements)};
    made->tile = (tile){.kernel = KERNEL_SHORT};
    if (!rows_add_step(made, &strategies[KERNEL_SHORT], space, &layout, &groups)) return false;
    step_use_shared(made, (int)held * bytes);
    add_constants(made, op, 1, false);
    STEP_COPY_PARAMS(made, ShortScanParams, &params);
    rows_add_arrays(made, space, &layout, &groups);
    return true;
}

bool scan_plan(const call *bound, const target *gpu, plan *made) {
    const spec *op = bound->spec;
    if (bound->extents[op->input_count].count == 0) return true;
    row_axes axes;
    row_space space;
    (void)reduce_axes(bound, &axes);
    row_space_build(&space, bound, &axes);

    tile *chosen = &made->tile;
    /* Rows of a multiple of 4 meet in the banks, which tells in the longer ones. */
    const bool conflicts = space.inner.count % 4 == 0 && space.inner.count > LONGEST_SHORT_ROW / 2;
    if (chosen->kernel == KERNEL_SHORT ||
        (tile_is_empty(chosen) && !conflicts && short_width(&space)))
        return plan_short(&space, made);
    const bool general = chosen->kernel == GENERAL_KERNEL;
    if (general) *chosen = (tile){.kernel = GENERAL_KERNEL};
    if (!chosen->kernel)
        chosen->kernel = row_space_runs_across(&space) ? KERNEL_ACROSS : KERNEL_ALONG;
    const bool across = chosen->kernel == KERNEL_ACROSS;
    if (across && op->batch_invariant)
        return plan_pass_over(made, "across rows, the order of a sum depends on the batch");
    const row_layout layout =
        general ? row_layout_general(&space) : row_layout_choose(&space, across, true);
    const int bytes = partial_bytes(op, made);
    const row_groups groups = choose_groups(chosen, &layout, bytes);
    const int shared_bytes =
        ROW_BARRIER_BYTES + groups.threads * (across ? layout.width : 1) * bytes;
    if (shared_bytes > MOST_SHARED_BYTES)
        return plan_pass_over(made, "its totals pass the shared memory");
    if (groups.splits > 1 && !across && groups.group != groups.threads)
        return plan_pass_over(
            made, "a split row runs along memory, and needs a group of all the threads");
    if (!general) {
        row_tile_record(chosen, &groups);
        chosen->values[ROW_TILE_SPLITS] = groups.splits > 1 ? 2 : 1;
    }

    const int64_t ahead = divide_up((int64_t)arch_facts_of(gpu->arch)->fitted->prefetched_bytes,
                                    (int64_t)groups.threads * groups.unroll * VECTOR_BYTES);
    const Divisor strips = make_divisor(divide_up(layout.groups, groups.threads / groups.group),
                                        rows_are_wide(&space, &layout, &groups));
    const int64_t totals = published_totals(groups.splits);
    const address published =
        plan_add_zeroed_scratch(made, (size_t)(space.outer.count * totals * 2 * bytes));
    if (!rows_add_step(made, &strategies[chosen->kernel], &space, &layout, &groups)) return false;
    made->steps[0].shared_bytes = (uint32_t)shared_bytes;
    add_constants(made, op, least_blocks(bound, &layout, &groups, bytes), groups.splits > 1);
    step_bind(
        made,
        STEP_PARAMS(made, ScanParams, .row_totals = totals, .strips = strips, .ahead = ahead) +
            offsetof(ScanParams, totals),
        published);
    rows_add_arrays(made, &space, &layout, &groups);
    return true;
}
