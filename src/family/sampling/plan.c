/* Gives each row a block, or where rows are few and long a cluster. */
#include "family/sampling/sampling.h"
#include "plan/row_tile.h"

enum { KERNEL_ROWS = GENERAL_KERNEL + 1 };
enum { AT_THREADS, AT_SPLITS };

static const strategy strategies[] = {
    [GENERAL_KERNEL] = {"general", "sampling/draw.cu", "sampling_draw", .pdl = true},
    [KERNEL_ROWS] = {"rows", "sampling/draw.cu", "sampling_draw", .pdl = true},
};

static const char *const kernels[] = {"general", "rows", NULL};

const tile_form sampling_tiles = {
    .kernels = kernels,
    .parameters = {[AT_THREADS] = {"threads", WARP_THREADS, MAX_THREADS, WARP_THREADS},
                   [AT_SPLITS] = {"splits", 1, PORTABLE_CLUSTER, 1}},
    .search = {SEARCH_KERNELS(KERNEL_ROWS), SEARCH_VALUES(AT_THREADS, 64, 128, 256, 512, 1024),
               SEARCH_VALUES(AT_SPLITS, 1, 2, 4, 8)},
};

/* Clusters leave some SMs idle, so a grid that would just fill the GPU takes smaller ones. */
static int splits_in_one_wave(const row_layout *layout, const target *gpu, int threads, int most) {
    for (int splits = most; 3 * splits > 2 * most; splits--)
        if (layout->groups <=
            arch_clusters_at_once(arch_facts_of(gpu->arch), splits, MAX_THREADS / threads))
            return splits;
    return most;
}

/* The call's threads should all run at once, with a few vectors each. In a large batch, long rows
 * take more threads than that, so that a second pass finds them in the L2 cache. */
static row_groups choose_groups(const tile *chosen, const row_layout *layout, const target *gpu) {
    enum { LEAST_THREADS = 256, MOST_SPLIT_THREADS = 512, MOST_VECTORS = 16 /* of a thread */ };
    const int unroll = layout->width > 4 || layout->ragged ? 2 : 3; /* what the registers allow */
    const int64_t resident = max_i64((int64_t)usual_sm_count(gpu) * MAX_THREADS / layout->groups,
                                     max_i64(LEAST_THREADS, layout->vectors / MOST_VECTORS));
    const int64_t wanted = min_i64(power_of_two_up(resident + 1) / 2,
                                   power_of_two_up(divide_up(layout->vectors, unroll)));
    const int64_t usual = layout->general || wanted <= MOST_SPLIT_THREADS
                              ? 1
                              : min_i64(wanted / LEAST_THREADS, cluster_limit(gpu));
    int splits = row_tile_value(chosen, AT_SPLITS, min_i64(usual, PORTABLE_CLUSTER));
    const int threads = row_tile_value(
        chosen, AT_THREADS,
        max_i64(min_i64(power_of_two_up(wanted / splits),
                        splits > 1 || layout->general ? MOST_SPLIT_THREADS : MAX_THREADS),
                WARP_THREADS));
    if (!chosen->values[AT_SPLITS]) splits = splits_in_one_wave(layout, gpu, threads, splits);
    return (row_groups){threads, unroll,     threads,
                        splits,  splits > 1, layout->general ? MOST_SPLIT_THREADS : MAX_THREADS};
}

bool sampling_plan(const call *bound, const target *gpu, plan *made) {
    if (bound->extents[DRAWN].count == 0) return true;
    const row_axes axes = sampling_axes(bound);
    row_space space;
    row_space_build(&space, bound, &axes);
    const bool general = made->tile.kernel == GENERAL_KERNEL;
    if (general) made->tile = (tile){.kernel = GENERAL_KERNEL};
    const row_layout layout =
        general ? row_layout_general(&space) : row_layout_choose(&space, false, true);
    const row_groups groups = choose_groups(&made->tile, &layout, gpu);
    if (groups.clustered && !arch_facts_of(gpu->arch)->clusters)
        return plan_pass_over(made, "splitting a row needs the clusters of sm_90 or later");
    if (!general)
        made->tile = (tile){KERNEL_ROWS,
                            {[AT_THREADS] = groups.threads, [AT_SPLITS] = (int32_t)groups.splits}};
    if (!rows_add_step(made, &strategies[made->tile.kernel], &space, &layout, &groups))
        return false;
    enum { LISTED_BY_A_THREAD = 8, MOST_LISTED = 4096 };
    const int64_t listed = bound->tensors[TOP_K]
                               ? min_i64((int64_t)LISTED_BY_A_THREAD * groups.threads, MOST_LISTED)
                               : 0;
    const int offset =
        FILTERS_BYTES + row_shared_bytes(groups.threads / WARP_THREADS + PORTABLE_CLUSTER);
    /* Each of two f32 sums rounds a thread's tokens and its merges. An integer cuts each weight to
     * 63 - bits places. */
    enum { MERGES = 64 };
    const int bits = log2_up(space.inner.count);
    const int64_t rounding = space.inner.count / groups.threads + MERGES + (1LL << 2 * bits >> 40);
    STEP_PARAMS(made, SamplingParams, .index_bits = bits, .rounding = rounding,
                .list_offset = offset, .list_length = listed);
    made->steps[0].shared_bytes = (uint32_t)(offset + listed * LISTED_BYTES);
    rows_add_arrays(made, &space, &layout, &groups);
    return true;
}
