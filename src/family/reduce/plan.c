/* Gives each output a thread, a warp, a block or several blocks. No choice depends on the count of
 * SMs, so every GPU adds in the same order. */
#include "codegen/slots.h"
#include "family/reduce/reduce.h"

static void end_with_checked(const expr_printer *printer, const void *user) {
    const reduce_settings *settings = user;
    const int map = settings->map;
    text_format(printer->out,
                "    return (fits%d ? Checked(t%d) : Checked(Checked::LOST, r%d))%s;\n", map, map,
                map, finds_index(settings->op) ? ".number" : "");
}

static void fill_map(text *out, const spec *op, const variant *kernel) {
    const reduce_settings *settings = reduce_of(op);
    const term_kind terms = reduce_terms(op, kernel->dtype);
    if (terms == TERMS_CHECKED &&
        expr_type_of(&op->program, settings->map, !dtype_floating(kernel->dtype)) == EXPR_CHECKED)
        print_statements(out, op, kernel, &settings->map, 1, end_with_checked, settings);
    else
        print_returned(out, op, kernel, settings->map, terms == TERMS_REAL);
}

const slot_filler reduce_slots[] = {{"map", fill_map}, {0}};

#define FOLD(name)                                                                                 \
    { name, "reduce/fold.cu", "reduce_fold", .slots = reduce_slots, .pdl = true }

static const strategy folds[] = {
    [GENERAL_KERNEL] = FOLD("general"),
    [KERNEL_ALONG] = FOLD("along"),
    [KERNEL_ACROSS] = FOLD("across"),
};

static const strategy finish = {
    .name = "finish",
    .template = "reduce/finish.cu",
    .entry = "reduce_finish",
    .pdl = true,
};

enum {
    THREADS = 256,
    LARGE_BLOCK = 512,
    HALF_WAVE = 512,    /* blocks: the largest GPUs run twice as many at once */
    MANY_WAVES = 4096,  /* among so many, the last wave counts for little */
    LEAST_CHUNKS = 2,   /* a thread's, for another split to be worth its partial result */
    UNSPLIT_CHUNKS = 8, /* so few take less time than a second kernel would */
    MOST_CHUNKS = 256,  /* bounds the length of a running sum, and so its error */
    MOST_SPLITS = 65536,
};

static int usual_unroll(const row_space *space, const row_layout *layout) {
    const int inputs = space->call->spec->input_count;
    /* A second chunk would wait for memory all over again, with no later blocks to fill the time.
     */
    const int64_t group = THREADS * VECTOR_BYTES / LINE_BYTES;
    if (layout->across && layout->width > 1 && inputs == 1 && layout->vectors > 4 * group &&
        layout->vectors <= 8 * group && layout->planned_groups * group <= 2L * HALF_WAVE * THREADS)
        return 8;
    /* With two vectors each, the threads of a short row read whole cache lines, and few places are
     * empty. Finding an index costs every thread too much for a larger group. */
    const int64_t most_vectors =
        finds_index(reduce_of(space->call->spec)->op) ? LINE_BYTES / VECTOR_BYTES : WARP_THREADS;
    const bool is_short =
        !layout->across && !layout->ragged && layout->width > 1 && layout->vectors <= most_vectors;
    return row_is_tiny(layout) || inputs > 4 ? 1 : inputs > 2 || is_short ? 2 : 4;
}

/* A few rows that are too short to split have only their blocks' size to fill the GPU with. A row
 * of two chunks would wait for memory twice, and a large block takes it in one. */
static int usual_threads(const row_layout *layout, int unroll) {
    const int64_t chunks = divide_up(layout->vectors, (int64_t)THREADS * unroll);
    if (layout->general || layout->across) return THREADS;
    const bool few = layout->planned_groups <= HALF_WAVE;
    return (few ? chunks > 2 && chunks <= UNSPLIT_CHUNKS : chunks == 2 && unroll == 4) ? LARGE_BLOCK
                                                                                       : THREADS;
}

/* Finding an index costs each thread as much as many vectors do, so no more threads take part than
 * fill the GPU. */
static int64_t thinned_group(const row_layout *layout, int64_t group) {
    enum { LEAST_GROUP = 8, FEW_VECTORS = 8 };
    while (group > LEAST_GROUP && layout->planned_groups > HALF_WAVE * THREADS / group &&
           layout->vectors <= FEW_VECTORS * group)
        group /= 2;
    return group;
}

static int64_t usual_group(const row_layout *layout, int threads, int unroll) {
    const int64_t one_chunk_each = power_of_two_up(divide_up(layout->vectors, unroll));
    /* A few blocks more than run at once would leave the last ones to work alone. */
    const bool halves = layout->planned_groups > HALF_WAVE &&
                        layout->planned_groups <= 2 * HALF_WAVE && one_chunk_each > 2 * threads &&
                        threads >= 64;
    if (!layout->across)
        return min_i64(max_i64(one_chunk_each, row_least_group(layout)),
                       halves ? threads / 2 : threads);
    int64_t groups = min_i64(power_of_two_up(layout->planned_groups), 32);
    /* Rows that are too short to split fill the GPU with narrower blocks, down to a cache line. */
    const bool unsplit = !layout->general && one_chunk_each <= UNSPLIT_CHUNKS * threads / groups;
    while (unsplit && groups > LINE_BYTES / VECTOR_BYTES && layout->width > 1 &&
           layout->planned_groups < HALF_WAVE * groups)
        groups /= 2;
    return min_i64(one_chunk_each, threads / groups);
}

static int64_t usual_splits(const row_layout *layout, const row_groups *groups, int64_t chunks) {
    const int64_t blocks = divide_up(layout->planned_groups, groups->threads / groups->group);
    if (chunks <= UNSPLIT_CHUNKS) return 1;
    /* Either all blocks run at once, or there are many waves. Across rows, each block leaves many
     * results, so fewer are better. */
    const int64_t wave = layout->across ? HALF_WAVE : 2 * HALF_WAVE;
    const int64_t filling = blocks <= wave / 4                      ? wave / blocks
                            : blocks <= HALF_WAVE && layout->across ? divide_up(wave, blocks)
                                                                    : divide_up(MANY_WAVES, blocks);
    const int64_t least = chunks <= HALF_WAVE / 4 / blocks ? 1 : LEAST_CHUNKS;
    const int64_t splits =
        max_i64(min_i64(filling, chunks / least), divide_up(chunks, MOST_CHUNKS));
    /* No more than give each the same count of chunks. */
    return min_i64(divide_up(chunks, divide_up(chunks, splits)), MOST_SPLITS);
}

static row_groups choose_groups(const tile *chosen, const row_space *space,
                                const row_layout *layout) {
    row_groups groups = {.unroll = layout->general ? 1
                                                   : row_tile_value(chosen, ROW_TILE_UNROLL,
                                                                    usual_unroll(space, layout))};
    const int usual = usual_threads(layout, groups.unroll);
    const int64_t group =
        usual_group(layout, row_tile_value(chosen, ROW_TILE_THREADS, usual), groups.unroll);
    const bool thins =
        finds_index(reduce_of(space->call->spec)->op) && !layout->general && !layout->across;
    row_groups_fit(chosen, usual, thins ? thinned_group(layout, group) : group, &groups);
    /* One kernel serves both of the usual blocks. */
    groups.most_threads =
        layout->general ? groups.threads : (int)max_i64(groups.threads, LARGE_BLOCK);
    const int64_t chunks = divide_up(layout->vectors, (int64_t)groups.group * groups.unroll);
    const int64_t splits =
        row_tile_value(chosen, ROW_TILE_SPLITS, usual_splits(layout, &groups, chunks));
    groups.splits = max_i64(min_i64(splits, chunks), 1);
    return groups;
}

static bound_checks choose_checks(bound_checks wanted, const row_layout *layout,
                                  const row_groups *groups) {
    const bool tail = layout->ragged || layout->vectors % ((int64_t)groups->group * groups->unroll);
    if (layout->general) return wanted == CHECKS_BRANCH ? CHECKS_BRANCH : CHECKS_MASK;
    return wanted == CHECKS_AUTO || (wanted == CHECKS_NONE && tail) ? CHECKS_MASK : wanted;
}

/* What both kernels are given after their RowParams. */
static void describe_reduction(plan *made, const row_space *space, const row_layout *layout,
                               const row_groups *groups, address partials, int64_t splits) {
    const spec *op = space->call->spec;
    const reduce_settings *settings = reduce_of(op);
    STEP_CONSTANTS(made, REDUCE_CONSTANTS, .OP = (int32_t)settings->op,
                   .TERMS = (int32_t)reduce_terms(op, made->dtype),
                   .STORES_BOOL = op->operands[op->input_count].is_bool);
    const size_t at = STEP_PARAMS(made, ReduceParams, .splits = splits);
    step_bind(made, at + offsetof(ReduceParams, partials), partials);
    rows_add_arrays(made, space, layout, groups);
}

static bool plan_finish(const row_space *space, address partials, int64_t splits, plan *made) {
    enum { UNROLL = 4 };
    const row_layout layout = row_layout_general(space);
    const int group = (int)min_i64(power_of_two_up(divide_up(splits, UNROLL)), THREADS);
    const row_groups groups = {THREADS, UNROLL, group, 1, false, THREADS};
    if (!rows_add_step(made, &finish, space, &layout, &groups)) return false;
    describe_reduction(made, space, &layout, &groups, partials, splits);
    return true;
}

bool reduce_plan(const call *bound, const target *gpu, plan *made) {
    (void)gpu;
    const reduce_settings *settings = reduce_of(bound->spec);
    if (bound->extents[bound->spec->input_count].count == 0) return true;
    row_axes axes;
    row_space space;
    (void)reduce_axes(bound, &axes);
    row_space_build(&space, bound, &axes);

    tile *chosen = &made->tile;
    const bool general = chosen->kernel == GENERAL_KERNEL || space.inner.count == 0;
    if (general) *chosen = (tile){.kernel = GENERAL_KERNEL};
    if (chosen->kernel == KERNEL_ACROSS && bound->spec->batch_invariant)
        return plan_pass_over(made, "across rows, the order of a sum depends on the batch");
    if (!chosen->kernel)
        chosen->kernel = row_space_runs_across(&space) ? KERNEL_ACROSS : KERNEL_ALONG;
    row_layout layout = general ? row_layout_general(&space)
                                : row_layout_choose(&space, chosen->kernel == KERNEL_ACROSS, true);
    row_groups groups = choose_groups(chosen, &space, &layout);
    rows_interleave_invariant(&space, MAX_THREADS, &layout, &groups);
    if (!general) row_tile_record(chosen, &groups);

    if (!rows_add_step(made, &folds[chosen->kernel], &space, &layout, &groups)) return false;
    const int64_t results = groups.splits > 1 ? space.outer.count * groups.splits : 0;
    const address partials = plan_add_scratch(made, (size_t)results * SPLIT_RESULT_BYTES);
    STEP_CONSTANTS(made, FOLD_CONSTANTS, .IN_F64 = settings->in_f64,
                   .CHECKS = (int32_t)choose_checks(settings->checks, &layout, &groups));
    describe_reduction(made, &space, &layout, &groups, partials, groups.splits);
    return groups.splits == 1 || plan_finish(&space, partials, groups.splits, made);
}
