/* The kernel `mma` on the f64 tensor cores. On Hopper they serve exact f32 too: they have the peak
 * rate of its CUDA cores, and come much nearer to it. */
#include "family/matmul/kernels.h"

enum { MOST_WARP_SUMS = 48 * 48, FRAGMENT_ROWS = 16 };

/* These two are sm_90, but have a small fraction of its rate in f64. */
static bool has_slow_f64(const char *name) {
    const char *h20 = name ? strstr(name, "H20") : NULL;
    return name && (strstr(name, "H800") || (h20 && h20[3] != '0'));
}

bool widens_f32(const target *gpu) {
    enum { F32_RATE = 128 /* of an SM's CUDA cores */ };
    return arch_facts_of(gpu->arch)->f64_mma_rate >= F32_RATE && !gpu->portable &&
           !has_slow_f64(gpu->gpu);
}

typedef struct warp_grid {
    int down, across;
} warp_grid;

/* Four warps, or eight for a large tile, with shares that are as square as may be. Each warp adds
 * 4 rows to a pass of the loaders, which is whole periods of the swizzle, and a tile is whole
 * passes. Zeros if the tile does not divide. */
static warp_grid arrange_warps(int m, int n) {
    warp_grid best = {0};
    for (int warps = m * n > 4 * MOST_WARP_SUMS ? 8 : 4; !best.down && warps > 1; warps /= 2) {
        for (int down = 1; down <= warps; down *= 2) {
            const int across = warps / down;
            if (m % (FRAGMENT_ROWS * down) == 0 && n % (FRAGMENT_ROWS * across) == 0 &&
                (m | n) % (4 * warps) == 0 &&
                (!best.down || m / down + n / across < m / best.down + n / best.across))
                best = (warp_grid){down, across};
        }
    }
    return best;
}

static const char *limit(const int32_t *values, int size) {
    const int m = values[AT_M], n = values[AT_N], k_bytes = values[AT_K] * size;
    if (m % FRAGMENT_ROWS != 0 || m > 128 || n > 128)
        return "for mma in f64 or exact f32, m and n are multiples of 16 up to 128";
    const warp_grid warps = arrange_warps(m, n);
    if (!warps.down) return "for mma in f64 or exact f32, m or n is a multiple of 32";
    if (m * n > warps.down * warps.across * MOST_WARP_SUMS)
        return "f64 accumulators pass the registers of the warps that this tile divides among";
    if (size == 4 && m * n > 4 * MOST_WARP_SUMS)
        return "for mma in exact f32, a tile is no larger than 96 by 96";
    if (k_bytes && k_bytes != LINE_BYTES && k_bytes != 2 * LINE_BYTES)
        return "for mma, k is 128 or 256 bytes of elements";
    if (values[AT_STAGES] == 1) return "mma needs at least 2 stages";
    return values[AT_CLUSTER] > 1 ? "only the wgmma kernel has clusters" : NULL;
}

bool f64_mma_copies_words(const matrix *which) {
    const bool k_major = matrix_runs_along_rows(which);
    return which->size == 4 && (k_major || which->window) &&
           !matrix_has_full_vectors(which, k_major);
}

static const char *obstacle(const problem *work, const int32_t *values) {
    for (int side = A; side <= B; side++) {
        const matrix *which = &work->matrices[side];
        if (f64_mma_copies_words(which)) {
            if (values[AT_M] * values[AT_N] > 64 * 64)
                return "the addresses of a factor with no aligned vectors pass the registers";
        } else if (!matrix_runs_along_rows(which) && which->size == 4 &&
                   values[side == A ? AT_M : AT_N] * which->size % LINE_BYTES != 0) {
            return "a tile has a multiple of 32 rows of a factor that is not K-major";
        }
    }
    return NULL;
}

/* Three blocks share an SM where the registers allow it, and hide each other's epilogues. A k
 * too short to fill the stages leaves their room to more blocks. */
static int complete(int32_t *values, const problem *work, const arch_facts *arch) {
    const int stage = tile_stage_bytes(values, work), room = arch->shared_bytes / 3;
    if (!values[AT_STAGES] && work->k <= 2L * values[AT_K])
        values[AT_STAGES] = work->k <= values[AT_K] ? 2 : 3;
    if (!values[AT_STAGES])
        values[AT_STAGES] =
            (int32_t)min_i64((3 * stage <= room ? room : arch->shared_bytes) / stage, 4);
    return values[AT_STAGES] * stage;
}

/* Blocks that start early take whichever SMs have room. Unless a whole grid fits beside the one
 * before, some SMs then get more than their share. Further stages take that room away.
 * Overlapping windows make better use of it as L1 cache. */
void f64_mma_even_out(const problem *work, const arch_facts *arch, schedule *how) {
    enum { MOST_SHARE = 3 }; /* blocks for each SM; its registers never hold twice as many */
    tile_config *config = &how->config;
    if (work->matrices[A].size != 4 || work->k >= WIDENED_LONG_K || config->splits > 1 ||
        work->matrices[A].window)
        return;
    const int64_t share = divide_up(config_tiles(config, work), arch->sm_count);
    if (share < 2 || share > MOST_SHARE ||
        (share < MOST_SHARE && 2 * share * config->shared_bytes <= arch->shared_bytes))
        return;
    const int stage = config->shared_bytes / config->stages;
    const int stages = arch->shared_bytes / (int)(share + 1) / stage + 1;
    if (stages <= config->stages || share * stages * stage > arch->shared_bytes ||
        (int64_t)(stages - 1) * config->k > work->k)
        return;
    how->tile.values[AT_STAGES] = config->stages = stages;
    config->shared_bytes = stages * stage;
}

static void add_step(plan *made, const problem *work, const tile_config *config,
                     const target *gpu) {
    (void)gpu;
    const warp_grid warps = arrange_warps(config->m, config->n);
    mma_add_warps_step(made, work, config, config->m / warps.down, config->n / warps.across);
}

static const tile_cost *tiles(const fitted_numbers *fitted, int size) {
    return size == 8 ? fitted->f64_mma_tiles : fitted->exact_mma_tiles;
}

const matmul_kernel f64_mma_kernel = {.tiles = tiles,
                                      .limit = limit,
                                      .complete = complete,
                                      .add_step = add_step,
                                      .obstacle = obstacle};
