#include "plan/row_tile.h"

static bool divides_block(int64_t group, int threads) {
    return group == threads || (is_power_of_two(group) && threads % group == 0);
}

kiln_status row_tile_check(const tile *chosen) {
    const int threads = chosen->values[ROW_TILE_THREADS], group = chosen->values[ROW_TILE_GROUP];
    if (threads && group && !divides_block(group, threads))
        return FAIL(KILN_ERROR_SPEC,
                    "tile \"group\" is %d: want \"threads\", %d, or a power of 2 that divides it",
                    group, threads);
    if (!is_power_of_two(group) && group % 32 != 0)
        return FAIL(KILN_ERROR_SPEC, "tile \"group\" is %d: want a power of 2 or a multiple of 32",
                    group);
    return KILN_OK;
}

void row_groups_fit(const tile *chosen, int threads, int64_t group, row_groups *groups) {
    const int pinned = chosen->values[ROW_TILE_GROUP];
    if (pinned && !divides_block(pinned, threads)) threads = pinned;
    groups->threads = row_tile_value(chosen, ROW_TILE_THREADS, threads);
    if (!divides_block(group, groups->threads)) group = power_of_two_up(group);
    groups->group = row_tile_value(chosen, ROW_TILE_GROUP,
                                   divides_block(group, groups->threads) ? group : groups->threads);
}

int row_least_group(const row_layout *layout) {
    enum { VECTORS_A_REQUEST = 4 };
    if (layout->ragged || layout->width == 1) return layout->width;
    return (int)min_i64(power_of_two_up(layout->vectors), VECTORS_A_REQUEST);
}

void row_tile_record(tile *chosen, const row_groups *groups) {
    chosen->values[ROW_TILE_THREADS] = groups->threads;
    chosen->values[ROW_TILE_UNROLL] = groups->unroll;
    chosen->values[ROW_TILE_GROUP] = groups->group;
    chosen->values[ROW_TILE_SPLITS] = (int32_t)groups->splits;
}

static const char *const kernels[] = {"general", "held", "passes", NULL};
const tile_form whole_row_tiles = {
    .kernels = kernels,
    .parameters = ROW_TILE_PARAMETERS(PORTABLE_CLUSTER),
    .check = row_tile_check,
    .search = {SEARCH_KERNELS(KERNEL_HELD, KERNEL_PASSES),
               SEARCH_VALUES(ROW_TILE_THREADS, 64, 128, 256, 384, 512, 768, 1024),
               SEARCH_VALUES(ROW_TILE_UNROLL, 1, 2, 3, 4, 6, 8), ROW_GROUP_SEARCH,
               SEARCH_VALUES(ROW_TILE_SPLITS, 1, 2, 4, 8)},
};

enum { SMALL_BLOCK = 128, CLUSTER_BLOCK = 256, ROWS_ACROSS = 32 };
/* The largest block leaves a thread 64 registers, of which half may hold the row. A block of 768
 * leaves it 80, and the leanest kernels hold twice as much in those. */
enum { ROW_REGISTERS = 32, LEAN_BLOCK = 768, ROOMY_BLOCK = 512, FEW_ROWS = 128 };

static int64_t whole_warps(int64_t threads) { return divide_up(threads, 32) * 32; }

/* In a cluster, blocks are small enough to share an SM, so that one loads while another
 * waits or stores. A lean kernel gains by that too where a block would hold much less than a whole
 * SM can, or where there are few rows. */
static void hold_along(const tile *chosen, const row_layout *layout, int largest_cluster, bool lean,
                       row_groups *groups) {
    const int64_t needed = divide_up(layout->vectors, groups->unroll);
    const bool eager =
        lean && (needed <= MAX_THREADS * 7 / 8 || layout->planned_groups <= FEW_ROWS);
    const bool whole = groups->most_threads == MAX_THREADS && !eager;
    const bool split = largest_cluster > 1 && needed > (whole ? MAX_THREADS : ROOMY_BLOCK);
    const int usual = split ? CLUSTER_BLOCK : groups->most_threads;
    const int block =
        row_tile_value(chosen, ROW_TILE_GROUP, row_tile_value(chosen, ROW_TILE_THREADS, usual));
    const int64_t splits = min_i64(divide_up(needed, block), largest_cluster);
    groups->splits = row_tile_value(chosen, ROW_TILE_SPLITS, splits);
    const int64_t share = divide_up(needed, groups->splits);
    if (share <= 32 && groups->splits == 1) {
        row_groups_fit(chosen, SMALL_BLOCK, max_i64(share, row_least_group(layout)), groups);
        return;
    }
    /* Rows that are read twice should stay in the L2 cache between: the longer, the fewer at once.
     */
    const bool twice = split && share > ROOMY_BLOCK && share <= 3 * ROOMY_BLOCK;
    const int threads =
        twice ? ROOMY_BLOCK : (int)min_i64(whole_warps(share), groups->most_threads);
    row_groups_fit(chosen, threads, groups->splits > 1 ? MAX_THREADS : threads, groups);
}

static void hold_across(const tile *chosen, const row_layout *layout, row_groups *groups) {
    const int64_t rows = min_i64(power_of_two_up(layout->planned_groups), ROWS_ACROSS);
    const int64_t group = power_of_two_up(divide_up(layout->vectors, groups->unroll));
    const int threads = (int)min_i64(max_i64(rows * group, SMALL_BLOCK), groups->most_threads);
    groups->splits = row_tile_value(chosen, ROW_TILE_SPLITS, 1);
    row_groups_fit(chosen, threads, min_i64(group, threads / rows), groups);
}

/* A warp reads a sector or so of the transposed input in a few places, and writes a few of each
 * row.
 */
enum { TRANSPOSED_ROWS = 8, TRANSPOSED_GROUP = WARP_THREADS / TRANSPOSED_ROWS };

/* The least that leaves a row the fewest threads, but so many that each block writes whole sectors
 * of a row of f32. A small block has the registers for one more vector. */
static int transposed_unroll(const row_layout *layout, int64_t most) {
    const int64_t roomy = min_i64(most * 5 / 4, MAX_UNROLL);
    const int64_t group = max_i64(power_of_two_up(divide_up(layout->vectors, roomy)),
                                  TRANSPOSED_GROUP << (layout->width <= 4));
    return (int)min_i64(divide_up(layout->vectors, group),
                        group * TRANSPOSED_ROWS <= ROOMY_BLOCK ? roomy : most);
}

static void hold_transposed(const tile *chosen, const row_layout *layout, row_groups *groups) {
    const int64_t needed = power_of_two_up(divide_up(layout->vectors, groups->unroll));
    const int64_t group =
        min_i64(max_i64(needed, TRANSPOSED_GROUP), groups->most_threads / TRANSPOSED_ROWS);
    groups->splits = row_tile_value(chosen, ROW_TILE_SPLITS, 1);
    row_groups_fit(chosen, (int)max_i64(group * TRANSPOSED_ROWS, SMALL_BLOCK), group, groups);
}

/* With a row in each lane, a merge is shared by few elements, so a thread takes as many as its
 * registers hold. So many threads side by side read a whole cache line. */
enum {
    LONG_LANES_UNROLL = 8,
    LANES_UNROLL = 6,
    LEAST_LANES_UNROLL = 4,
    LINE_VECTORS = 8,
    LANES_BLOCK = 256
};

/* A lean kernel may hold more, where that halves a block or saves a second pass. */
static int most_lanes_unroll(const row_layout *lanes, bool lean) {
    const int64_t needed = power_of_two_up(divide_up(lanes->vectors, LONG_LANES_UNROLL));
    const bool fills =
        needed == LANES_BLOCK / LINE_VECTORS || needed == 2 * ROOMY_BLOCK / LINE_VECTORS;
    return lean && fills ? LONG_LANES_UNROLL : LANES_UNROLL;
}

/* False if the rows are not in vectors, or would then leave SMs idle, or the tile forbids it. */
static bool hold_in_lanes(const tile *chosen, const row_space *space, const target *gpu, bool lean,
                          row_layout *layout, row_groups *groups) {
    const row_layout lanes = row_layout_choose(space, true, true);
    const int most = most_lanes_unroll(&lanes, lean);
    if (lanes.width == 1 || lanes.groups < (int64_t)LINE_VECTORS * usual_sm_count(gpu) ||
        chosen->values[ROW_TILE_UNROLL] > most ||
        max_i64(chosen->values[ROW_TILE_THREADS], chosen->values[ROW_TILE_GROUP]) > ROOMY_BLOCK)
        return false;
    const int64_t needed = power_of_two_up(divide_up(lanes.vectors, most));
    const bool fits = needed <= 2 * ROOMY_BLOCK / LINE_VECTORS;
    const int64_t group = fits ? needed : LANES_BLOCK / LINE_VECTORS;
    *layout = lanes;
    groups->most_threads = ROOMY_BLOCK;
    groups->splits = row_tile_value(chosen, ROW_TILE_SPLITS, 1);
    /* Half a line is better than a block whose registers leave it alone on its SM. */
    const int side_by_side = lean && lanes.width == 8 ? LINE_VECTORS / 2 : LINE_VECTORS;
    row_groups_fit(chosen, group * side_by_side > LANES_BLOCK ? ROOMY_BLOCK : LANES_BLOCK, group,
                   groups);
    const int64_t unroll = divide_up(lanes.vectors, groups->group);
    groups->unroll =
        row_tile_value(chosen, ROW_TILE_UNROLL,
                       unroll > most ? LEAST_LANES_UNROLL : max_i64(unroll, LEAST_LANES_UNROLL));
    return true;
}

static const char *find_obstacle(const row_layout *layout, const row_groups *groups, int arch) {
    if (groups->splits == 1) return NULL;
    if (!arch_facts_of(arch)->clusters)
        return "splitting a row needs the clusters of sm_90 or later";
    if (layout->across || layout->transposes)
        return "only a row that runs along memory can be split";
    return groups->group == groups->threads ? NULL : "a split row needs a group of all the threads";
}

static void choose_general(const row_space *space, plan *made, row_layout *layout,
                           row_groups *groups) {
    enum { THREADS = 256 };
    made->tile = (tile){.kernel = GENERAL_KERNEL};
    *layout = row_layout_general(space);
    const int group = (int)min_i64(power_of_two_up(layout->vectors), THREADS);
    *groups = (row_groups){THREADS, 1, group, 1, false, THREADS};
}

/* While all threads run at once, a call's time is that of one thread, so each takes few vectors.
 * But barriers cost more than a third vector, and so does a very large block. 0 for many rows,
 * unless they are so short that more vectors a thread would be empty. */
static int thin_unroll(const row_layout *layout, const row_limits *most) {
    const int64_t vectors = layout->vectors;
    const double threads = (double)layout->planned_groups * (double)vectors;
    const int in_one_warp = (int)divide_up(vectors, WARP_THREADS);
    const bool few = threads <= most->part_warp_threads[vectors > LINE_VECTORS];
    if (in_one_warp == 1 && few) return 1;
    if (in_one_warp <= 2 && !few && vectors > LINE_VECTORS &&
        4 * vectors <= 3 * power_of_two_up(vectors))
        return 3; /* which leaves fewer places empty than 2 would */
    if (in_one_warp == 1 && vectors <= LINE_VECTORS) return 2;
    if (in_one_warp <= 3) {
        const int unroll = (int)max_i64(in_one_warp, 2);
        return threads <= unroll * most->warp_threads ? unroll : 0;
    }
    if (threads <= most->block_threads[0]) return 1;
    if (threads > most->block_threads[1]) return 0;
    return vectors <= ROOMY_BLOCK ? 2 : 3;
}

/* `most` vectors fit a thread's registers. */
static int usual_unroll(const row_layout *layout, const row_limits *limits, int64_t most, bool lean,
                        bool brief, bool invariant) {
    const int64_t vectors = layout->vectors;
    if (layout->across) return (int)min_i64(most, MAX_UNROLL);
    if (layout->transposes) return transposed_unroll(layout, most);
    if (layout->width == 1) return (int)min_i64(most, vectors <= 4 ? 4 : 8);
    if (row_is_tiny(layout)) return 1;
    if (!layout->ragged && vectors <= MAX_THREADS) {
        const int thin = !invariant                     ? thin_unroll(layout, limits)
                         : vectors >= 4L * WARP_THREADS ? 2 /* suits a batch of any size */
                                                        : 0;
        if (thin) return (int)min_i64(thin, most);
    }
    if (brief && most >= 2 && layout->width == 8 && !layout->ragged &&
        vectors >= 2L * SMALL_BLOCK && vectors <= ROOMY_BLOCK)
        return 2;
    const int64_t thirds = power_of_two_up(divide_up(vectors, 3));
    if (most >= 3 && vectors > 2 * thirds && thirds >= LINE_VECTORS &&
        thirds <= WARP_THREADS << (brief || layout->width == 4) && !layout->ragged)
        return 3; /* which fills a warp or a part of one; with one merge, or in f32, two warps */
    const int64_t usual = min_i64(most, 4), longer = usual * 3 / 2;
    if (lean && vectors > MAX_THREADS * usual && vectors <= 2 * usual * PORTABLE_CLUSTER * 384)
        return (int)(2 * usual);
    if (vectors > MAX_THREADS * usual) return (int)min_i64(most, 8);
    /* Just past a power of two, half of a small group's places would be empty. That still beats
     * two rows in a warp. */
    const int64_t group = power_of_two_up(divide_up(vectors, longer));
    const bool sparse = group <= 32 && group >= row_least_group(layout) && group * usual < vectors;
    return (int)(sparse && group != 16 ? longer : usual);
}

/* Whether some tensor takes an access, and a register, for each lane. */
static bool gathers(const row_space *space, const row_layout *layout) {
    for (int i = 0; i < space->outer.tensors; i++)
        if (layout->width > 1 && layout->access[i] == ACCESS_GATHER) return true;
    return false;
}

/* Shorter rows lie several to a warp anyway. */
static bool has_transposed_input(const row_space *space, const row_layout *layout) {
    if (layout->width == 1 || layout->ragged || layout->vectors <= 4L * TRANSPOSED_GROUP ||
        space->outer.axes[0].extent < TRANSPOSED_ROWS)
        return false;
    for (int i = 0; i < space->call->spec->input_count; i++)
        if (row_tensor_runs_across(space, i)) return true;
    return false;
}

bool whole_rows_choose(const row_space *space, const target *gpu, row_load load, plan *made,
                       row_layout *layout, row_groups *groups) {
    tile *chosen = &made->tile;
    if (chosen->kernel == GENERAL_KERNEL || space->inner.count == 0) {
        choose_general(space, made, layout, groups);
        return true;
    }
    const bool across = row_space_runs_across(space), clusters = cluster_limit(gpu) > 1;
    *layout = row_layout_choose(space, across, !across);
    layout->transposes = !across && load.transposes && has_transposed_input(space, layout);
    const bool single = made->real == KILN_F32;
    const bool invariant = space->call->spec->batch_invariant; /* so strides must not count */
    const bool gathered = !invariant && !layout->transposes && gathers(space, layout);
    const int registers = layout->width * (load.values + gathered) * (single ? 1 : 2);
    const bool lean = load.lean && clusters && layout->width == 8 && !layout->ragged && !gathered &&
                      !layout->transposes && (invariant || space->outer.rank == 1);
    const int64_t most = min_i64(ROW_REGISTERS / registers, load.busy && layout->ragged ? 7 : 32);
    const int usual = usual_unroll(layout, &arch_facts_of(gpu->arch)->fitted->rows,
                                   max_i64(most, 1), lean, load.brief, invariant);
    groups->unroll = row_tile_value(chosen, ROW_TILE_UNROLL, usual);
    groups->most_threads = groups->unroll * registers <= ROW_REGISTERS ? MAX_THREADS
                           : lean && groups->unroll == 8               ? LEAN_BLOCK
                                                                       : ROOMY_BLOCK;

    if (layout->transposes)
        hold_transposed(chosen, layout, groups);
    else if (!across)
        hold_along(chosen, layout, cluster_limit(gpu), lean, groups);
    else if (!load.lanes || !hold_in_lanes(chosen, space, gpu, load.lean, layout, groups))
        hold_across(chosen, layout, groups);
    if (groups->threads > groups->most_threads) groups->most_threads = MAX_THREADS;
    groups->clustered = groups->splits > 1;
    const bool fits = layout->vectors <= groups->splits * groups->group * groups->unroll;
    if (chosen->kernel == KERNEL_HELD && !fits)
        return plan_pass_over(made, "a row does not fit the registers of its threads");
    if (!chosen->kernel) chosen->kernel = fits ? KERNEL_HELD : KERNEL_PASSES;
    if (load.transposes || load.lanes)
        rows_interleave_invariant(space, groups->most_threads, layout, groups);
    row_tile_record(chosen, groups);
    made->passed_over = find_obstacle(layout, groups, made->arch);
    return !made->passed_over;
}
