#include "family/matmul/schedule.h"

#include "family/matmul/hopper.h"
#include "family/matmul/time_model.h"

enum {
    MOST_WAVES_SPLIT = 2,
    MOST_SLOW_WAVES_SPLIT = 8,
    MOST_TAIL_SPLITS = 16,
    MOST_MULTICAST = 4, /* blocks that share loads, unless the product is middling */
    MOST_TILES = COUNT_OF(fitted_sm_90.wgmma_tiles) /* in any kernel's table */
};

/* Of the best time so far: the model cannot tell smaller gains. Where memory sets the pace, many
 * tiles come that near, so each that is tried there must promise more than the last. */
#define WORTH_TRYING 0.985
/* The same for a middling product, whose tiles' bounds leave out the L2 cache. */
#define MIDDLING_WORTH 0.99
/* Each shape of cluster is one more kernel to compile. So a shape that reaches across must come
 * under these shares: of the loads of the shape before it, and of the best time so far. */
#define ACROSS_LOADS 0.985
#define ACROSS_TIME 0.997

static int64_t count_blocks(const model *of, int64_t m, int64_t n) {
    const tile_config *config = &of->plain.config;
    return likely_tile_rows(of->work, m, (int64_t)config->m * config->cluster_m) *
           divide_up(n, (int64_t)config->n * config->cluster_n) * config->cluster_m *
           config->cluster_n * of->work->batches;
}

/* The most splits, up to `wanted`, that each get some k-blocks. */
static int64_t useful_splits(const model *of, int64_t wanted) {
    return wanted == 1 ? 1 : divide_up(of->tried->k_blocks, divide_up(of->tried->k_blocks, wanted));
}

/* What clusters of the plain schedule's shape cost in loads, to compare with other shapes. A line
 * that blocks ask for while it is still on its way from memory counts most, as in rereading_cycles.
 * An expert's lines have few readers. */
static double cluster_loads(const model *of, int64_t blocks) {
    const problem *work = of->work;
    const tile_config *config = &of->plain.config;
    const int64_t own_lines = config->m / config->cluster_n + config->n / config->cluster_m;
    if (work->routing) return (double)(blocks * own_lines);
    const int64_t down = divide_up(work->m, (int64_t)config->m * config->cluster_m),
                  across = divide_up(work->n, (int64_t)config->n * config->cluster_n);
    if (of->is_middling)
        return dense_load_cycles(of, down, across, false) + rereading_cycles(of, down, across);
    return (double)work->m * rough_log2(across) + (double)work->n * rough_log2(down);
}

/* The blocks of a cluster lie down, across or both ways. Of the shapes whose blocks can each load
 * whole swizzle patterns, it takes the one with the fewest waves, or the most room to split k, and
 * then the least loads. Rows that are gathered cannot be shared. Gives the count of blocks. */
static int64_t shape_cluster(model *of, int cluster) {
    enum { SWIZZLE_ROWS = 8 };
    const problem *work = of->work;
    tile_config *config = &of->plain.config;
    const bool two_down = work->matrices[A].gathered || (work->routing && cluster > 2);
    int64_t blocks = 0, least_rank = INT64_MAX;
    double least_loads = 0;
    const bool halves_m = two_down || config->m % (2 * SWIZZLE_ROWS) == 0;
    int best = cluster > 2 && halves_m ? cluster / 2 : cluster; /* if no shape below will do */
    for (int down = cluster; down > 0 && cluster > 1 && !two_down; down /= 2) {
        const int across = cluster / down;
        if (config->m % (across * SWIZZLE_ROWS) != 0 || config->n % (down * SWIZZLE_ROWS) != 0)
            continue;
        if (of->is_middling && down > of->tried->down && cluster <= of->tried->across) continue;
        config->cluster_m = down, config->cluster_n = across;
        const int64_t own = count_blocks(of, work->m, work->n);
        const int64_t rank = of->is_dense && own <= of->sm_count / 2
                                 ? -(of->sm_count / own)
                                 : divide_up(own, blocks_at_once(of, cluster));
        const double loads = cluster_loads(of, own);
        if (rank < least_rank || (rank == least_rank && loads < ACROSS_LOADS * least_loads))
            best = down, blocks = own, least_rank = rank, least_loads = loads;
    }
    config->cluster_m = best, config->cluster_n = cluster / best;
    return blocks ? blocks : count_blocks(of, work->m, work->n);
}

/* Only the dense kernel has so many tiles that their count matters. */
static double with_margin(const model *of, double cycles) {
    return of->is_dense && of->plain.config.cluster_n > 1 ? cycles * (1 / ACROSS_TIME) : cycles;
}

/* Earlier rows of the table win ties. */
static bool beats_best(const model *of, double cycles) {
    return cycles < of->best->cycles ||
           (cycles == of->best->cycles && of->winner && of->tried < of->winner);
}

static void take_as_best(model *of, double cycles) {
    *of->best = of->plain;
    of->best->cycles = cycles;
    of->winner = of->tried;
}

static void offer_split(model *of, int64_t blocks, int64_t wanted) {
    const int64_t splits = useful_splits(of, min_i64(wanted, MOST_SPLITS));
    const double cycles =
        with_margin(of, count_cycles(of, of->work->m, of->work->n, blocks, splits));
    if (!beats_best(of, cycles) || blocks * splits > MAX_BLOCKS / 2) return;
    take_as_best(of, cycles);
    of->best->config.splits = splits;
    of->best->config.cluster_sums = sums_in_clusters(of, blocks, splits);
    of->best->tile.values[AT_SPLIT_K] = (int32_t)splits;
}

/* Before the tail come as many whole rows or columns of tiles as fit whole waves. */
static void offer_tail(model *of, int64_t blocks, int side) {
    const problem *work = of->work;
    const tile_config *config = &of->plain.config;
    const int64_t edge = side == A ? config->m * config->cluster_m : config->n * config->cluster_n;
    const int64_t line_blocks = blocks / divide_up(problem_rows(work, side), edge);
    const int64_t lines = (blocks - blocks % of->sm_count) / line_blocks, start = lines * edge;
    const int64_t rest = problem_rows(work, side) - start,
                  tail_blocks = blocks - lines * line_blocks;
    if (start == 0 || rest <= 0 || 2 * tail_blocks > of->sm_count) return;
    const int64_t splits = useful_splits(of, min_i64(of->sm_count / tail_blocks, MOST_TAIL_SPLITS));
    const double both = of->fitted->kernel_cycles +
                        count_cycles(of, side == A ? start : work->m, side == B ? start : work->n,
                                     blocks - tail_blocks, 1) +
                        count_cycles(of, side == A ? rest : work->m, side == B ? rest : work->n,
                                     tail_blocks, splits);
    const double cycles = with_margin(of, both * of->fitted->tail_wave_factor);
    if (!beats_best(of, cycles)) return;
    take_as_best(of, cycles);
    of->best->tail_side = side;
    of->best->tail_start = start;
    of->best->tail_splits = splits;
    of->best->tail_in_clusters = sums_in_clusters(of, tail_blocks, splits);
}

static bool is_memory_bound(const model *of) { return of->reading_cycles > 0.7 * of->best->cycles; }

static bool may_beat_best(model *of, double k_block_cycles, int cluster, int64_t blocks) {
    of->k_block_cycles = in_cluster(of, k_block_cycles, cluster, blocks);
    return least_cycles(of, of->tried, blocks, of->k_block_cycles, of->loading_cycles) +
               cluster_cycles(of) <
           of->best->cycles * (of->is_middling && is_memory_bound(of) ? WORTH_TRYING : 1);
}

/* Those that one cluster adds up, from the most down. */
static void offer_cluster_splits(model *of, int64_t blocks, int most) {
    for (int splits = most; splits > 1; splits--) {
        const double least = least_split_cycles(of, of->tried, blocks, splits, of->k_block_cycles,
                                                of->loading_cycles) +
                             cluster_cycles(of);
        if (least - overlapped_cycles(of, 2 * blocks) >= of->best->cycles) return;
        const double more_sums =
            (splits - 2) * (of->split_cycles + of->half_sums_cycles / (double)(splits * blocks));
        if (least + more_sums - overlapped_cycles(of, splits * blocks) < of->best->cycles)
            offer_split(of, blocks, splits);
    }
}

/* Those that fill whole waves, and are too many for a cluster. A second kernel adds them up. */
static void offer_wave_splits(model *of, int64_t blocks, int most_in_cluster) {
    if (of->most_waves_split * of->sm_count < 2 * blocks) return;
    const double least = spread_cycles(of, of->tried, blocks, of->k_block_cycles) +
                         cluster_cycles(of) - of->overlap_cycles;
    const int64_t outputs = of->work->batches * of->work->m * of->work->n;
    if (least + summing_cycles(of, outputs, blocks, 2, false) > of->best->cycles) return;
    for (int waves = 1; waves <= of->most_waves_split; waves++)
        if (waves * of->sm_count / blocks > max_i64(most_in_cluster, 1))
            offer_split(of, blocks, waves * of->sm_count / blocks);
}

/* Says whether a larger cluster may do better: sharing loads helps only a long run of tiles, a
 * k-block that waits for them, a factor that is read again from memory, or clusters that ask too
 * much of the L2 cache. */
static bool offer_cluster(model *of, int cluster) {
    const problem *work = of->work;
    const matmul_kernel *kernel = of->kernel;
    const int64_t pinned = of->pinned_splits;
    of->plain.tile.values[AT_CLUSTER] = cluster;
    const int64_t blocks = shape_cluster(of, cluster);
    const bool long_run = is_long_run(of, blocks);
    const tile_config *config = &of->plain.config;
    /* In a line of 8, too many blocks wait for each other. */
    if (!of->pinned_cluster && max_i64(config->cluster_m, config->cluster_n) > MOST_MULTICAST)
        return false;
    const int64_t across = divide_up(work->n, (int64_t)config->n * config->cluster_n);
    const int64_t down = divide_up(work->m, (int64_t)config->m * config->cluster_m);
    of->rereading_cycles =
        rereading_cycles(of, down, across) + overflow_cycles(of, across * config->cluster_n);
    if (of->is_middling) of->loading_cycles = dense_load_cycles(of, down, across, cluster == 1);
    of->k_block_cycles = of->tried->k_block_cycles;
    if (cluster > 1 && !may_beat_best(of, of->k_block_cycles, cluster, blocks))
        return long_run || of->tried->multicast_gain > 0;
    const double loading =
        kernel->load_cycles
            ? kernel->load_cycles(work, config, of->fitted, divide_up(blocks, of->sm_count))
            : 0;
    const double loaded = greater(loading, of->tried->k_block_cycles) + of->load_share * loading;
    const bool waits = loaded > of->tried->k_block_cycles;
    if (waits && !may_beat_best(of, loaded, cluster, blocks)) return true;

    const int most_splits = kernel->can_sum_in_cluster && !pinned
                                ? (int)min_i64(of->cluster_limit / cluster, of->sm_count / blocks)
                                : 1;
    offer_cluster_splits(of, blocks, most_splits);
    const double unsplit = (1 - of->idle_refund) * (double)of->tried->k_blocks * of->k_block_cycles;
    if (pinned || unsplit - of->overlap_cycles < of->best->cycles)
        offer_split(of, blocks, max_i64(pinned, 1));
    if (!pinned && cluster < 4) offer_wave_splits(of, blocks, most_splits);
    for (int side = A; side <= B && of->may_have_tail && blocks > of->sm_count; side++)
        offer_tail(of, blocks, side);
    return waits || long_run || of->is_middling || of->tried->multicast_gain > 0 ||
           cached_load_cycles(of, blocks * max_i64(most_splits, 1), most_splits > 1) >
               (double)divide_up(blocks, of->sm_count) * of->k_block_cycles;
}

/* Whether loads still delay the clusters of 4 that were just tried, in a wave too full to split. */
static bool may_want_eight(const model *of) {
    const candidate *each = of->tried;
    return of->is_middling && of->cluster_limit >= PORTABLE_CLUSTER &&
           2 * each->blocks > of->sm_count &&
           of->loading_cycles >
               (1 - of->fitted->load_crowding / 2) * (double)each->k_blocks * each->k_block_cycles;
}

static const char *offer_tile(model *of, const candidate *each, const tile *wanted, int size) {
    const matmul_kernel *kernel = of->kernel;
    int32_t *values = of->plain.tile.values;
    of->tried = each;
    of->plain.tile = *wanted;
    values[AT_M] = each->m, values[AT_N] = each->n, values[AT_K] = each->k;
    const char *broken = kernel->limit(values, size);
    if (!broken && kernel->obstacle) broken = kernel->obstacle(of->work, values);
    if (broken) return broken;

    of->plain.config = plain_config(each->m, each->n, each->k);
    of->plain.config.shared_bytes = kernel->complete(values, of->work, of->arch);
    if (of->plain.config.shared_bytes > of->shared_limit)
        return "its stages pass this GPU's shared memory";
    of->plain.config.stages = values[AT_STAGES];
    const int pinned = of->pinned_cluster;
    const int useful = each->blocks > blocks_at_once(of, MOST_MULTICAST) ? 2 : MOST_MULTICAST;
    const int largest = kernel->load_cycles ? (int)min_i64(of->cluster_limit, useful) : 1;
    const bool may_share = offer_cluster(of, pinned ? pinned : 1) && !pinned;
    for (int cluster = 2; cluster <= largest && may_share; cluster *= 2) offer_cluster(of, cluster);
    if (may_share && largest == MOST_MULTICAST && may_want_eight(of))
        offer_cluster(of, PORTABLE_CLUSTER);
    return is_swapped(of, values[AT_M])
               ? "with an m that is no multiple of 64, a tile's splits must be a cluster, and all "
                 "run at once"
               : TOO_MANY_BLOCKS;
}

/* Whether as few tiles of a lower kind in the table would cover the rows. The lowest are at most
 * 128 wide. Swapped tiles come in finer steps, and only the plain kernel has them. */
static bool is_needlessly_tall(const model *of, int m, int n) {
    enum { SWAPPED_STEP = 24 };
    if (of->is_dense && of->work->m <= WGMMA_M && m > WGMMA_M && n <= 2 * WGMMA_M) return true;
    const int64_t lower = wgmma_swaps(m) ? max_i64(m - SWAPPED_STEP, WGMMA_M) : m - 2 * WGMMA_M;
    return (wgmma_swaps(m) && !of->may_swap) ||
           (!of->work->routing && divide_up(of->work->m, m) * lower >= of->work->m);
}

/* Whether one tile would cover all the columns with 64 to spare. Gated and 8-bit
 * outputs may need a wide tile, and so may the kernels of quantised factors. */
static bool is_needlessly_wide(const model *of, int n) {
    const problem *work = of->work;
    return n - WGMMA_M >= work->n && of->kernel == &wgmma_kernel && !work->gated &&
           work->matrices[work->out].size > 1;
}

/* Small tiles load the most. They lose where they take several waves, and larger ones would fit the
 * edges nearly as well. */
static bool is_needlessly_small(const model *of, const candidate *each) {
    return each->m * each->n <= 3 * WGMMA_M * WGMMA_M && of->is_middling && each->down > 4 &&
           each->across > 4 && each->blocks > 2 * of->sm_count;
}

/* A row's figures fit a pinned tile of another size less well than that size's own. */
static double pin_edges(candidate *each, const int32_t *pinned) {
    const int m = each->m, n = each->n, k = each->k;
    if (pinned[AT_M]) each->m = pinned[AT_M];
    if (pinned[AT_N]) each->n = pinned[AT_N];
    if (pinned[AT_K]) each->k = pinned[AT_K];
    const double doubt = each->m == m && each->n == n ? 1 : 2;
    each->k_block_cycles *= doubt * each->m * each->n * each->k / ((double)m * n * k);
    return doubt;
}

static int list_candidates(const model *of, const tile *wanted, int size, candidate *list) {
    const problem *work = of->work;
    const fitted_numbers *fitted = of->fitted;
    const arch_facts *arch = of->arch;
    const int depth = of->kernel->depth ? of->kernel->depth(work, arch) : 1;
    const int calls =
        wanted->kernel == KERNEL_WGMMA ? expr_costly_calls(&work->call->spec->program) : 0;
    const int size_bits = __builtin_ctz((unsigned)size);
    const tile_cost *costs = of->kernel->tiles(fitted, work->matrices[A].size);
    const bool pins = has_any_value(wanted->values), thins = costs == fitted->wgmma_tiles && !pins;
    candidate *each = list;
    for (; costs->m && each < list + MOST_TILES; costs++) {
        if (thins &&
            (is_needlessly_tall(of, costs->m, costs->n) || is_needlessly_wide(of, costs->n)))
            continue;
        each->m = costs->m, each->n = costs->n, each->k = (costs->k_bytes >> size_bits) * depth;
        each->k_block_cycles = costs->k_block_cycles * depth;
        const double doubt = pins ? pin_edges(each, wanted->values) : 1;
        const int m = each->m, n = each->n, k = each->k;
        if (wanted->kernel == KERNEL_MMA && size == 8)
            each->k_block_cycles =
                greater(each->k_block_cycles, doubt * m * n * k / arch->f64_mma_rate);
        each->tile_cycles = costs->tile_cycles;
        if (calls) each->tile_cycles += calls * function_cycles(work, fitted, m, n);
        each->k_blocks = divide_up(work->k, k);
        each->down = likely_tile_rows(work, work->m, m), each->across = divide_up(work->n, n);
        each->blocks = each->down * each->across * work->batches;
        /* Over many waves of aligned loads, power sets the pace, and a closer fit repays no swapped
         * tile. */
        if (thins && wgmma_swaps(m) && is_long_run(of, each->blocks) && of->load_share == 0)
            continue;
        if (thins && is_needlessly_small(of, each)) continue;
        each->least_cycles = rough_least_cycles(of, each);
        each->is_rough = true;
        each++;
    }
    return (int)(each - list);
}

static double tighten_bound(const model *of, candidate *each) {
    if (!each->is_rough) return each->least_cycles;
    const double halved = greater(each->across > 1 ? of->doubling_cycles[A] : 0,
                                  each->down > 1 ? of->doubling_cycles[B] : 0);
    each->is_rough = false;
    if (of->kernel->work_cycles)
        each->k_block_cycles =
            greater(each->k_block_cycles,
                    of->kernel->work_cycles(of->work, of->fitted, each->m, each->n, each->k));
    each->multicast_gain = greater(halved - multicast_start_cycles(of, 2), 0);
    each->least_cycles =
        least_cycles(of, each, each->blocks, each->k_block_cycles + of->multicast_cycles, 0) +
        rereading_cycles(of, each->down, each->across) - each->multicast_gain;
    return each->least_cycles;
}

static double a_row_bytes(const problem *work) {
    const double whole = (double)work->k * factor_bits(work, A) / 8;
    if (!matrix_im2col_axes(&work->matrices[A])) return whole;
    const double input = (double)work->call->extents[A].count * work->matrices[A].size;
    return lesser(whole, input / (double)(work->batches * work->m));
}

/* The problem's size, in waves of the largest tiles. */
static double count_waves(const model *of) {
    const problem *work = of->work;
    const tile_cost *largest = of->fitted->wgmma_tiles;
    return (double)work->batches * (double)work->m * (double)work->n * of->sm_share /
           (largest->m * largest->n);
}

/* Rows that straddle the cache's lines take two requests for one. Even where those do not set the
 * pace, they slow a run, and the more so the longer it is. Stages hide them in a short k. */
static double straddling_load_share(const model *of) {
    const problem *work = of->work;
    const fitted_numbers *fitted = of->fitted;
    if (work->k * work->matrices[A].size <= (int64_t)MAX_STAGES * LINE_BYTES ||
        greater(hopper_line_cycles(&work->matrices[A], fitted),
                hopper_line_cycles(&work->matrices[B], fitted)) <= fitted->multicast_line_cycles)
        return 0;
    const double length = lesser(count_waves(of) / fitted->long_run_waves, 1);
    return fitted->straddling_load_share * length * length;
}

static void model_exact_f32(model *of) {
    const matmul_limits *own = &of->fitted->matmul;
    of->stall_share = own->exact_stall_share;
    of->partial_bytes_a_cycle = own->exact_partial_bytes_a_cycle;
    of->finish_cycles = own->exact_finish_cycles[0];
    of->finish_split_cycles = own->exact_finish_cycles[1];
}

const char *schedule_choose(const problem *work, const target *gpu, const tile *wanted,
                            schedule *best) {
    if (work->routing && wanted->values[AT_SPLIT_K] > 1) return NOT_SPLIT;
    const arch_facts *arch = arch_facts_of(gpu->arch);
    const bool cores = wanted->kernel == KERNEL_CORES;
    const int size = cores                                    ? accumulator_size(work)
                     : has_quantized_factor(work->call->spec) ? 1
                                                              : work->matrices[A].size;
    const matmul_kernel *kernel = matmul_kernel_for(work, wanted->kernel);
    /* These are slow enough to pay for many partials, and their blocks share an SM. */
    const bool slow = cores || kernel == &f64_mma_kernel;
    model of = {.work = work,
                .kernel = kernel,
                .arch = arch,
                .fitted = arch->fitted,
                .sm_count = arch->sm_count,
                .sm_share = 1.0 / arch->sm_count,
                .pinned_splits = work->routing ? 1 : wanted->values[AT_SPLIT_K],
                .pinned_cluster = wanted->values[AT_CLUSTER],
                .shared_limit = arch->shared_bytes,
                .cluster_limit = cluster_limit(gpu),
                .most_waves_split = slow ? MOST_SLOW_WAVES_SPLIT : MOST_WAVES_SPLIT,
                .idle_refund = kernel->load_cycles ? arch->fitted->idle_sm_refund : 0,
                .idle_read_cost =
                    kernel->load_cycles && !work->routing ? arch->fitted->idle_read_cost : 0,
                .finish_cycles = arch->fitted->finish_cycles,
                .partial_bytes_a_cycle = arch->fitted->partial_bytes_a_cycle,
                .best = best};
    if (size == 4 && (kernel == &f64_mma_kernel || wanted->kernel == KERNEL_FEW_ROWS))
        model_exact_f32(&of);
    of.may_have_tail =
        wanted->kernel != KERNEL_FEW_ROWS && !of.pinned_splits && problem_can_narrow(work);
    of.may_swap = kernel == &wgmma_kernel && work->m > WGMMA_M && wgmma_can_swap(work);
    of.fills_scales = has_inner_scale(problem_quantization(work, A)) ||
                      has_inner_scale(problem_quantization(work, B));
    of.a_row_bytes = a_row_bytes(work);
    of.reading_cycles = reading_cycles(&of, work->m, work->n);
    of.is_dense = (kernel == &wgmma_kernel || kernel == &pingpong_kernel) && !work->routing &&
                  !work->matrices[A].window;
    if (of.is_dense) {
        const double share = arch->fitted->reread_share;
        if (work->m >= WGMMA_M || problem_weight_bytes(work) <= arch->fitted->light_weight_bytes)
            of.overlap_cycles = arch->fitted->overlap_cycles;
        of.overlap_blocks =
            of.sm_count / (hopper_has_short_k(work, arch, LINE_BYTES / size) ? 1 : 2);
        of.split_cycles = arch->fitted->cluster_split_cycles;
        of.load_share = straddling_load_share(&of);
        of.doubling_cycles[A] = share * reading_cycles(&of, work->m, 0);
        of.doubling_cycles[B] = share * reading_cycles(&of, 0, work->n);
    }
    if (of.is_dense && count_waves(&of) < arch->fitted->matmul.middling_waves) {
        of.is_middling = size == 2 && work->m > WGMMA_M;
        of.finish_cycles = arch->fitted->matmul.dense_finish_cycles;
    }
    if (of.is_middling)
        of.row_load_cycles =
            (double)(work->batches * work->k * size) / arch->fitted->dense_bytes_a_cycle;
    of.multicast_cycles = lesser(
        lesser(arch->fitted->long_multicast_cycles, arch->fitted->short_multicast_cycles), 0);
    of.half_sums_cycles = (double)(work->batches * work->m * work->n) * accumulator_size(work) /
                          (2 * arch->fitted->cluster_sum_bytes_a_cycle);
    *best = (schedule){.cycles = INFINITY};

    /* The most promising tiles go first, so that the others need not be tried. */
    candidate list[MOST_TILES];
    const candidate *const end = list + list_candidates(&of, wanted, size, list);
    const char *obstacle = NULL;
    double worth = WORTH_TRYING;
    for (;;) {
        candidate *next = NULL;
        double least = best->cycles * worth;
        for (candidate *each = list; each < end; each++)
            if (each->least_cycles < least && tighten_bound(&of, each) < least)
                least = (next = each)->least_cycles;
        if (!next) return best->cycles < INFINITY ? NULL : obstacle;
        next->least_cycles = INFINITY;
        const char *reason = offer_tile(&of, next, wanted, size);
        if (next == list) obstacle = reason;
        worth *= is_memory_bound(&of) ? WORTH_TRYING : of.is_middling ? MIDDLING_WORTH : 1;
    }
}
