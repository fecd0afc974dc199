/* From a problem and the way it is cut into tiles, to what every matmul kernel is given. */
#pragma once

#include "family/matmul/problem.h"

typedef struct tile_config {
    int m, n, k, stages;
    int cluster_m, cluster_n; /* tiles that a cluster takes at once, down and across */
    int cluster_k;            /* blocks of a cluster that share one tile, each with a part of k */
    int64_t splits;
    int shared_bytes;
    bool cluster_sums; /* a tile's splits are one cluster, which adds them up itself */
    bool transposed;   /* the factors were swapped for this tile's sake, and the output was not */
    bool walks_across; /* as TileOrder's `across` */
    int halo;          /* as HALO */
    bool dynamic;      /* blocks draw their tiles from a counter */
    bool tma_codes;    /* as TMA_CODES */
    int pingpong;      /* as PINGPONG */
    bool general;      /* the kernel's source must not depend on the call */
    bool row_by_row;   /* a routed product has no first step, and a row of tiles for each row */
    address partials;  /* with several splits */
    address routes, order; /* what a routed product's first step leaves */
} tile_config;

/* One split, and no cluster. */
static inline tile_config plain_config(int m, int n, int k) {
    return (tile_config){
        .m = m, .n = n, .k = k, .cluster_m = 1, .cluster_n = 1, .cluster_k = 1, .splits = 1};
}

static inline bool leaves_partials(const tile_config *config) {
    return config->splits > 1 && !config->cluster_sums;
}

/* Counts a cluster's tiles as one. In a routed product, it is the most that there can be. */
int64_t config_tiles(const tile_config *config, const problem *work);
/* Whether the fast kernels' 32-bit indices and few modes will do. */
bool problem_is_small(const problem *work);

/* For the step just added: its dtypes, shared memory, MATMUL_CONSTANTS and MatmulParams. The
 * epilogue works on `out_width` sums at once. */
void step_add_problem(plan *made, const problem *work, const tile_config *config, int out_width);
/* RouteParams, for tiles of this height, and where to report a bad start or id. */
void step_add_routing(plan *made, const problem *work, int height);
/* Its arrays, after any parameters of the kernel's own. */
void step_add_matrices(plan *made, const problem *work, const tile_config *config);

/* One kernel serves a convolution with or without a bias, unless inputs need the registers. */
static inline bool takes_any_bias(const problem *work) {
    return matmul_of(work->call->spec)->conv && work->out == bias_index(work->call->spec) + 1;
}
