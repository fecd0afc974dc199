/* The wgmma kernel with a tile for each consumer warpgroup. They take turns on the tensor cores,
 * so one's epilogue runs while another multiplies. Its smaller tiles need more loads, so it pays
 * only for a costly epilogue, or where the tiles are small anyway. */
#include <math.h>

#include "family/matmul/hopper.h"
#include "family/matmul/schedule.h"

/* Three, where their accumulators leave them registers to work in. */
static int count_consumers(int m, int n) { return m * n <= 96 * WARPGROUP_THREADS ? 3 : 2; }

static const char *limit(const int32_t *values, int size) {
    const int m = values[AT_M];
    if (m % WGMMA_M != 0 || m > 2 * WGMMA_M || (m == 2 * WGMMA_M && values[AT_N] > 160))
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

static int complete(int32_t *values, const problem *work, int shared_limit) {
    const int m = values[AT_M], stage = tile_stage_bytes(values, work);
    values[AT_M] = count_consumers(m, values[AT_N]) * WGMMA_M; /* which has as many buffers */
    const int bytes = hopper_complete(values, work, stage, shared_limit);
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

int count_costly_calls(const problem *work) {
    const expr_program *epilogue = &work->call->spec->program;
    int count = 0;
    for (const expr_node *node = epilogue->nodes; node < epilogue->nodes + epilogue->node_count;
         node++)
        count += node->kind == NODE_CALL && node->function->real.accuracy.ulps > 0;
    return count;
}

/* An SM runs all its main loops and then the last epilogue, unless one consumer's own main loops
 * and epilogues take longer. */
static double add_epilogues(const problem *work, const arch_facts *arch, const schedule *loops,
                            int calls) {
    const tile_config *config = &loops->config;
    const int consumers = count_consumers(config->m, config->n);
    const int64_t tiles = divide_up(
        config_tiles(config, work) * config->cluster_m * config->cluster_n, arch->sm_count);
    const double loop = loops->cycles / (double)tiles;
    const double epilogue = calls * arch->fitted->function_cycles[0] *
                            (config->m * config->n >> work->gated) *
                            (consumers > 2 ? arch->fitted->side_by_side_factor : 1);
    const double own = (double)divide_up(tiles, consumers) * (loop + epilogue) +
                       (double)((tiles - 1) % consumers) * loop;
    return fmax(loops->cycles + epilogue, own);
}

/* A lone warpgroup spends longer on storing a tile than on one k-block, and nothing hides that. */
static bool waits_for_stores(const problem *work, const arch_facts *arch, const schedule *plain) {
    const tile_config *config = &plain->config;
    return config->m == WGMMA_M && work->k <= config->k && !work->routing &&
           config_tiles(config, work) >
               (int64_t)count_consumers(config->m, config->n) * arch->sm_count;
}

void offer_pingpong(const problem *work, const target *gpu, schedule *best) {
    const int calls = count_costly_calls(work);
    const arch_facts *arch = arch_facts_of(gpu->arch);
    if (best->config.splits > 1) return;
    if (waits_for_stores(work, arch, best)) {
        const tile same = {KERNEL_PINGPONG, {best->config.m, best->config.n, best->config.k}};
        schedule other;
        if (!schedule_choose(work, gpu, &same, &other)) *best = other;
    }
    if (calls == 0) return;
    for (const tile_cost *each = arch->fitted->pingpong_tiles; each->m; each++) {
        schedule other;
        if (schedule_choose(work, gpu, &(tile){KERNEL_PINGPONG, {each->m, each->n}}, &other))
            continue;
        other.cycles = add_epilogues(work, arch, &other, calls);
        if (other.cycles < best->cycles) *best = other;
    }
}
