#include "family/matmul/schedule.h"

#include <math.h>

enum {
    MOST_WAVES_SPLIT = 2,
    MOST_CORES_WAVES_SPLIT = 8,
    MOST_TAIL_SPLITS = 16,
    LARGEST_CLUSTER = 4
};

/* One tile and cluster that is being tried, with what all its schedules share. */
typedef struct model {
    const problem *work;
    const fitted_numbers *fitted;
    int64_t sm_count;
    int shared_limit, cluster_limit;
    double k_block_cycles, tile_cycles;
    int64_t k_blocks; /* of the whole problem */
    schedule plain;   /* with no split and no tail */
    schedule *best;
} model;

static double lesser(double a, double b) { return a < b ? a : b; }
static double greater(double a, double b) { return a > b ? a : b; }

/* A cluster of two shares the operand that has more rows in a tile, unless that would leave one of
 * its blocks with no tile. Rows that are gathered cannot be shared. */
static void shape_cluster(const problem *work, int cluster, tile_config *config) {
    const int m = config->m, n = config->n;
    const bool uneven = work->routing || divide_up(work->m, m) % 2 != 0;
    const bool across =
        cluster == 2 && !work->matrices[A].gathered &&
        (problem_height(work) <= m || (work->n > n && (m > n || (m == n && uneven))));
    config->cluster_m = cluster == 1 || across ? 1 : 2;
    config->cluster_n = cluster == 4 || across ? 2 : 1;
}

static int64_t count_blocks(const model *of, int64_t m, int64_t n) {
    const tile_config *config = &of->plain.config;
    return likely_tile_rows(of->work, m, (int64_t)config->m * config->cluster_m) *
           divide_up(n, (int64_t)config->n * config->cluster_n) * config->cluster_m *
           config->cluster_n * of->work->batches;
}

/* The most splits, up to `wanted`, that each get some k-blocks. */
static int64_t useful_splits(const model *of, int64_t wanted) {
    return wanted == 1 ? 1 : divide_up(of->k_blocks, divide_up(of->k_blocks, wanted));
}

/* Clusters of more than two leave some SMs idle, and those of three one more in every sixteen. */
static int64_t blocks_at_once(const model *of, int64_t cluster) {
    const int64_t in_fours = (int64_t)of->fitted->blocks_in_fours;
    return cluster <= 2 ? of->sm_count : cluster == 3 ? in_fours * 15 / 16 : in_fours;
}

/* Whether each tile's splits will be a cluster, which needs no second kernel. */
static bool sums_in_clusters(const model *of, int64_t blocks, int64_t splits) {
    const matmul_kernel *kernel = matmul_kernel_for(of->work, of->plain.tile.kernel);
    return kernel->can_sum_in_cluster && splits > 1 && splits <= of->cluster_limit &&
           of->plain.tile.values[AT_CLUSTER] == 1 &&
           blocks * splits <= blocks_at_once(of, splits) &&
           kernel->can_sum_in_cluster(of->work, &of->plain.config, (int)splits, of->shared_limit);
}

static double summing_cycles(const model *of, int64_t outputs, int64_t blocks, int64_t splits) {
    const fitted_numbers *fitted = of->fitted;
    const double each = accumulator_size(of->work);
    if (splits == 1) return 0;
    if (sums_in_clusters(of, blocks, splits))
        return fitted->cluster_sum_cycles + each * (double)(outputs * (splits - 1)) /
                                                (double)(blocks * splits) /
                                                fitted->cluster_sum_bytes_a_cycle;
    if (of->plain.tile.kernel == KERNEL_WGMMA && wgmma_swaps(of->plain.config.m)) return INFINITY;
    return fitted->finish_cycles +
           each * (double)splits * (double)outputs / fitted->partial_bytes_a_cycle;
}

/* For an m by n part of the problem, which has so many blocks in each split. */
static double count_cycles(const model *of, int64_t m, int64_t n, int64_t blocks, int64_t splits) {
    const problem *work = of->work;
    const fitted_numbers *fitted = of->fitted;
    const int64_t waves = divide_up(blocks * splits, of->sm_count);
    const int64_t k_blocks = splits == 1 ? of->k_blocks : divide_up(of->k_blocks, splits);
    const double lone = of->plain.tile.kernel == KERNEL_CORES ? fitted->lone_cores_cycles : 0;
    const double busy = (double)k_blocks * greater((double)waves * of->k_block_cycles, lone) +
                        (double)waves * of->tile_cycles;
    /* No split makes memory faster. */
    const int64_t b_rows = n * problem_used_groups(work);
    const double reading = (double)(m * factor_bits(work, A) + b_rows * factor_bits(work, B)) / 8 *
                           (double)work->k / fitted->read_bytes_a_cycle;
    return busy + fitted->exposed_read_share * greater(reading - busy, 0) +
           summing_cycles(of, work->batches * m * n, blocks, splits);
}

static void offer_split(const model *of, int64_t blocks, int64_t wanted) {
    const int64_t splits = useful_splits(of, min_i64(wanted, MOST_SPLITS));
    const double cycles = count_cycles(of, of->work->m, of->work->n, blocks, splits);
    if (cycles >= of->best->cycles || blocks * splits > MAX_BLOCKS / 2) return;
    *of->best = of->plain;
    of->best->config.splits = splits;
    of->best->config.cluster_sums = sums_in_clusters(of, blocks, splits);
    of->best->tile.values[AT_SPLIT_K] = (int32_t)splits;
    of->best->cycles = cycles;
}

/* Before the tail come as many whole rows or columns of tiles as fit whole waves. */
static void offer_tail(const model *of, int64_t blocks, int side) {
    const problem *work = of->work;
    const tile_config *config = &of->plain.config;
    const int64_t edge = side == A ? config->m * config->cluster_m : config->n * config->cluster_n;
    const int64_t line_blocks = blocks / divide_up(problem_rows(work, side), edge);
    const int64_t lines = (blocks - blocks % of->sm_count) / line_blocks, start = lines * edge;
    const int64_t rest = problem_rows(work, side) - start,
                  tail_blocks = blocks - lines * line_blocks;
    if (start == 0 || rest <= 0 || 2 * tail_blocks > of->sm_count) return;
    const int64_t splits = useful_splits(of, min_i64(of->sm_count / tail_blocks, MOST_TAIL_SPLITS));
    const double cycles = (of->fitted->kernel_cycles +
                           count_cycles(of, side == A ? start : work->m,
                                        side == B ? start : work->n, blocks - tail_blocks, 1) +
                           count_cycles(of, side == A ? rest : work->m, side == B ? rest : work->n,
                                        tail_blocks, splits)) *
                          of->fitted->tail_wave_factor;
    if (cycles >= of->best->cycles) return;
    *of->best = of->plain;
    of->best->tail_side = side;
    of->best->tail_start = start;
    of->best->tail_splits = splits;
    of->best->tail_in_clusters = sums_in_clusters(of, tail_blocks, splits);
    of->best->cycles = cycles;
}

/* `k_block_cycles` is for a k-block that waits for no load. */
static void offer_cluster(model *of, double k_block_cycles, int cluster) {
    const problem *work = of->work;
    const fitted_numbers *fitted = of->fitted;
    const matmul_kernel *kernel = matmul_kernel_for(work, of->plain.tile.kernel);
    const int64_t pinned = work->routing ? 1 : of->plain.tile.values[AT_SPLIT_K];
    of->plain.tile.values[AT_CLUSTER] = cluster;
    shape_cluster(work, cluster, &of->plain.config);
    const int64_t blocks = count_blocks(of, work->m, work->n);
    if (kernel->load_cycles)
        k_block_cycles =
            greater(k_block_cycles, kernel->load_cycles(work, &of->plain.config, fitted,
                                                        divide_up(blocks, of->sm_count)));
    /* Clusters of 4 do not fill the GPU, and are worth it only for a single wave of slow loads. */
    if (cluster == 4 && ((double)blocks > fitted->blocks_in_fours || pinned > 1))
        k_block_cycles *= 2;
    /* Multicast makes blocks wait for each other, which sharing the lesser factor never repays. */
    const tile_config *config = &of->plain.config;
    const bool shares_more = config->cluster_n > 1 || config->n >= config->m;
    if (cluster > 1)
        k_block_cycles +=
            shares_more && (double)blocks > fitted->long_run_waves * (double)of->sm_count
                ? fitted->long_multicast_cycles
                : fitted->short_multicast_cycles;
    of->k_block_cycles = k_block_cycles;

    offer_split(of, blocks, max_i64(pinned, 1));
    /* The CUDA cores are slow enough to pay for many partials, and their blocks share an SM. */
    const int most_waves =
        of->plain.tile.kernel == KERNEL_CORES ? MOST_CORES_WAVES_SPLIT : MOST_WAVES_SPLIT;
    for (int waves = 1; !pinned && cluster < 4 && waves <= most_waves; waves++)
        if (waves * of->sm_count >= 2 * blocks)
            offer_split(of, blocks, waves * of->sm_count / blocks);
    for (int splits = 2; kernel->can_sum_in_cluster && !pinned && cluster == 1 &&
                         splits <= of->cluster_limit && blocks * splits <= of->sm_count;
         splits++)
        offer_split(of, blocks, splits);
    if (of->plain.tile.kernel == KERNEL_FEW_ROWS || pinned || blocks <= of->sm_count ||
        !problem_can_narrow(work))
        return;
    offer_tail(of, blocks, A);
    offer_tail(of, blocks, B);
}

/* No cluster, split or tail brings a tile's time below this, so most tiles need not be tried: a
 * launch of a new shape pays for this search. Unsplit, the blocks take whole waves. Otherwise their
 * work is at best spread evenly, and the splits have to be added up. */
static double least_cycles(const model *of, double k_block_cycles) {
    const fitted_numbers *fitted = of->fitted;
    const double saved = greater(-fitted->long_multicast_cycles, -fitted->short_multicast_cycles);
    const double block =
        (double)of->k_blocks * (k_block_cycles - greater(saved, 0)) + of->tile_cycles;
    const int64_t blocks = count_blocks(of, of->work->m, of->work->n);
    const double unsplit = (double)divide_up(blocks, of->sm_count) * block;
    const double spread = (double)blocks / (double)of->sm_count * block +
                          lesser(fitted->cluster_sum_cycles, fitted->kernel_cycles);
    return lesser(unsplit, spread);
}

static const char *offer_tile(const problem *work, const target *gpu, const tile_cost *costs,
                              const tile *wanted, schedule *best) {
    const matmul_kernel *kernel = matmul_kernel_for(work, wanted->kernel);
    const arch_facts *arch = arch_facts_of(gpu->arch);
    const int size = wanted->kernel == KERNEL_CORES           ? accumulator_size(work)
                     : has_quantized_factor(work->call->spec) ? 1
                                                              : work->matrices[A].size;
    tile own = {wanted->kernel,
                {[AT_M] = costs->m, [AT_N] = costs->n, [AT_K] = costs->k_bytes / size}};
    int32_t *values = own.values;
    if (kernel->depth) values[AT_K] *= kernel->depth(work, arch);
    tile_overlay(&own, wanted);
    const char *broken = kernel->limit(values, size);
    if (!broken && kernel->obstacle) broken = kernel->obstacle(work, values);
    if (broken) return broken;

    /* A tile's figures fit a pinned tile of another size less well than that size's own. */
    const double area = (double)values[AT_M] * values[AT_N] / (costs->m * costs->n);
    const double depth = (double)values[AT_K] * size / costs->k_bytes;
    const double doubt = values[AT_M] == costs->m && values[AT_N] == costs->n ? 1 : 2;
    double k_block_cycles = doubt * area * depth * costs->k_block_cycles;
    if (wanted->kernel == KERNEL_MMA && size == 8)
        k_block_cycles = greater(k_block_cycles, doubt * values[AT_M] * values[AT_N] *
                                                     values[AT_K] / arch->f64_mma_rate);
    model of = {.work = work,
                .fitted = arch->fitted,
                .sm_count = arch->sm_count,
                .shared_limit = arch->shared_bytes,
                .cluster_limit = (int)min_i64(cluster_limit(gpu), LARGEST_CLUSTER),
                .tile_cycles = costs->tile_cycles,
                .k_blocks = divide_up(work->k, values[AT_K]),
                .plain.config = plain_config(values[AT_M], values[AT_N], values[AT_K]),
                .best = best};
    if (least_cycles(&of, k_block_cycles) > best->cycles) return NULL;

    of.plain.config.shared_bytes = kernel->complete(values, work, arch->shared_bytes);
    if (of.plain.config.shared_bytes > arch->shared_bytes)
        return "its stages pass this GPU's shared memory";
    of.plain.config.stages = values[AT_STAGES];
    of.plain.tile = own;
    const int pinned = values[AT_CLUSTER];
    const int largest = kernel->load_cycles ? of.cluster_limit : 1;
    offer_cluster(&of, k_block_cycles, pinned ? pinned : 1);
    for (int cluster = 2; cluster <= largest && !pinned; cluster *= 2)
        offer_cluster(&of, k_block_cycles, cluster);
    return wanted->kernel == KERNEL_WGMMA && wgmma_swaps(values[AT_M])
               ? "with an m that is no multiple of 64, a tile's splits must be a cluster, and all "
                 "run at once"
               : "it needs more blocks than a grid has";
}

const char *schedule_choose(const problem *work, const target *gpu, const tile *wanted,
                            schedule *best) {
    const tile_cost *costs = matmul_kernel_for(work, wanted->kernel)
                                 ->tiles(arch_facts_of(gpu->arch)->fitted, work->matrices[A].size);
    const char *obstacle = NULL;
    if (work->routing && wanted->values[AT_SPLIT_K] > 1) return NOT_SPLIT;
    *best = (schedule){.cycles = INFINITY};
    for (; costs->m; costs++) {
        const char *reason = offer_tile(work, gpu, costs, wanted, best);
        if (!obstacle) obstacle = reason;
    }
    return best->cycles < INFINITY ? NULL : obstacle;
}
