/* The wgmma kernel with a tile for each consumer warpgroup. They take turns on the tensor cores,
 * so one's epilogue runs while another multiplies. Its smaller tiles need more loads, so it pays
 * only for a costly epilogue, or a k so short that the stores take much of the time. */
#include <math.h>

#include "family/matmul/hopper.h"
#include "family/matmul/schedule.h"

enum { TALL = 2 * WGMMA_M };

/* Three, where their accumulators leave them registers to work in. */
static int count_consumers(int m, int n) { return m * n <= 96 * WARPGROUP_THREADS ? 3 : 2; }

static const char *limit(const int32_t *values, int size) {
    const int m = values[AT_M];
    if (m % WGMMA_M != 0 || m > TALL || (m == TALL && values[AT_N] > 160))
        return "for pingpong, m is 64, or 128 with an n of at most 160";
    if (values[AT_SPLIT_K] > 1) return "pingpong does not split k";
    return wgmma_kernel.limit(values, size);
}

/* Consumers may release stages out of order, and the warps that gather count on that order. */
static const char *obstacle(const problem *work, const int32_t *values) {
    if (work->matrices[A].gathered && !matrix_im2col_axes(&work->matrices[A]))
        return "pingpong does not gather an expert's rows or a convolution's windows";
    return wgmma_kernel.obstacle(work, values);
}

static int complete(int32_t *values, const problem *work, const arch_facts *arch) {
    const int m = values[AT_M], stage = tile_stage_bytes(values, work);
    values[AT_M] = count_consumers(m, values[AT_N]) * WGMMA_M; /* which has as many buffers */
    const int bytes = hopper_complete(values, work, stage, arch);
    values[AT_M] = m, values[AT_SPLIT_K] = 1;
    return bytes;
}

static void add_step(plan *made, const problem *work, const tile_config *config,
                     const target *gpu) {
    static const strategy pingpong = {"pingpong", "matmul/wgmma.cu", "matmul_wgmma", .pdl = true,
                                      .arch_specific = true};
    tile_config own = *config;
    own.pingpong = count_consumers(config->m, config->n);
    hopper_add_plain_step(made, work, &own, gpu, &pingpong);
}

static double load_cycles(const problem *work, const tile_config *config,
                          const fitted_numbers *fitted, int64_t waves) {
    return wgmma_kernel.load_cycles(work, config, fitted, waves);
}

static const tile_cost *tiles(const fitted_numbers *fitted, int size) {
    (void)size;
    return fitted->pingpong_tiles;
}

const matmul_kernel pingpong_kernel = {.tiles = tiles,
                                       .limit = limit,
                                       .complete = complete,
                                       .add_step = add_step,
                                       .load_cycles = load_cycles,
                                       .obstacle = obstacle};

/* An SM runs all its main loops and then the last epilogue, unless one consumer's own main loops
 * and epilogues take longer. */
static double add_epilogues(const problem *work, const arch_facts *arch, const schedule *loops,
                            int calls) {
    const tile_config *config = &loops->config;
    const int consumers = count_consumers(config->m, config->n);
    const int64_t tiles = divide_up(
        config_tiles(config, work) * config->cluster_m * config->cluster_n, arch->sm_count);
    const double loop = loops->cycles / (double)tiles;
    const double each_output = calls ? calls * arch->fitted->function_cycles[0]
                                     : arch->fitted->matmul.pingpong_store_cycles;
    const double epilogue = each_output * (config->m * config->n >> work->gated) *
                            (consumers > 2 ? arch->fitted->side_by_side_factor : 1);
    const double own = (double)divide_up(tiles, consumers) * (loop + epilogue) +
                       (double)((tiles - 1) % consumers) * loop;
    return fmax(loops->cycles + epilogue, own);
}

/* Whether the epilogue has an input with an element for each output. */
static bool reads_residual(const problem *work) {
    for (const matrix *each = &work->matrices[FACTORS]; each < &work->matrices[work->out]; each++)
        if (!each->is_inner && matrix_is_whole(each)) return true;
    return false;
}

/* With a few k-blocks, small tiles start their stores sooner. That pays from the third wave on,
 * until outputs that pass the L2 cache make memory set the pace and favour wide tiles. It does not
 * where loads take longer: of a residual that TMA cannot reach, or of rows that are no whole
 * sectors. Gives the tile's n, or 0. */
static int short_k_columns(const problem *work, const arch_facts *arch) {
    enum { SECTOR_K = 16 };
    const matmul_limits *limits = &arch->fitted->matmul;
    if ((double)work->k > limits->pingpong_k[1] || (double)work->k < limits->pingpong_k[0] ||
        work->k % SECTOR_K != 0 || work->m <= WGMMA_M || work->matrices[A].size != 2 ||
        !problem_can_transpose(work) || (reads_residual(work) && !hopper_residual(work)))
        return 0;
    const int64_t down = work->batches * divide_up(work->m, TALL);
    const int64_t waves = divide_up(down * divide_up(work->n, WGMMA_M), arch->sm_count),
                  wide_waves = divide_up(down * divide_up(work->n, TALL), arch->sm_count);
    if (work->n <= WGMMA_M) return waves > 1 ? WGMMA_M : 0;
    if (waves <= 2 || (double)waves > limits->pingpong_waves) return 0;
    return 2 * wide_waves <= waves + (wide_waves > 3) ? TALL : WGMMA_M;
}

/* A lone warpgroup spends longer on storing a tile than on one k-block, and nothing hides that. */
static bool waits_for_stores(const problem *work, const arch_facts *arch,
                             const tile_config *plain) {
    return plain->m == WGMMA_M && work->k <= plain->k && !work->routing &&
           config_tiles(plain, work) >
               (int64_t)count_consumers(plain->m, plain->n) * arch->sm_count;
}

/* Between tiles, the plain kernel's tensor cores wait for its epilogue. Along a long k, that counts
 * for less than the loads which its larger tiles save. So it does in a batch, and where the
 * output's rows are no whole lines. */
static bool may_hide_stores(const problem *work, const arch_facts *arch, const schedule *plain) {
    const matmul_limits *limits = &arch->fitted->matmul;
    const matrix *out = &work->matrices[work->out];
    const double outputs = (double)work->m * (double)work->n;
    return work->batches == 1 && out->size == 2 && matrix_has_vectors(out, true, LINE_BYTES / 2) &&
           plain->tile.kernel == KERNEL_WGMMA && work->matrices[A].size == 2 &&
           (double)work->k > limits->pingpong_k[1] && (double)work->k <= limits->hidden_stores_k &&
           problem_can_transpose(work) && outputs > (double)arch->sm_count * TALL * TALL;
}

void offer_pingpong(const problem *work, const target *gpu, schedule *best) {
    const int calls = expr_costly_calls(&work->call->spec->program);
    const arch_facts *arch = arch_facts_of(gpu->arch);
    const tile_config *plain = &best->config;
    /* Functions leave no registers for a residual, whose stages would then hold up the loads. */
    if (plain->splits > 1 || (calls && hopper_residual(work))) return;
    const int columns = calls ? 0 : short_k_columns(work, arch);
    if (columns || waits_for_stores(work, arch, plain)) {
        const tile small = {KERNEL_PINGPONG, {TALL, columns, WGMMA_M, [AT_CLUSTER] = 1}},
                   same = {KERNEL_PINGPONG, {plain->m, plain->n, plain->k}};
        schedule other;
        if (!schedule_choose(work, gpu, columns ? &small : &same, &other)) *best = other;
    }
    if (calls == 0 && !may_hide_stores(work, arch, best)) return;
    for (const tile_cost *each = arch->fitted->pingpong_tiles; each->m; each++) {
        /* A third consumer only helps with functions. The widest tile leaves no registers for a
         * residual. */
        if ((calls == 0 && count_consumers(each->m, each->n) > 2) ||
            (each->n > TALL && reads_residual(work)))
            continue;
        schedule other;
        if (schedule_choose(work, gpu, &(tile){KERNEL_PINGPONG, {each->m, each->n}}, &other))
            continue;
        other.cycles = add_epilogues(work, arch, &other, calls);
        if (other.cycles < best->cycles) *best = other;
    }
}
