/* What the planners of the wgmma kernels share. */
#pragma once

#include "family/matmul/kernels.h"

enum { WGMMA_LATENCY = 64 }; /* cycles beyond its share of the tensor cores, until a wait returns */

/* Quantised factors take one of these, by whether both are quantised or only one. */
extern const matmul_kernel scaled_wgmma_kernel, mixed_wgmma_kernel;

/* Chooses the stages of a kernel with TMA stores, if they are 0. Each takes `stage` bytes. Gives
 * the bytes of shared memory. */
int hopper_complete(int32_t *values, const problem *work, int stage, const arch_facts *arch);

static inline int halo_stage_bytes(int m, int n, int filter_height) {
    return m / WGMMA_M * halo_patch_bytes(filter_height) + filter_height * n * LINE_BYTES;
}

/* Neighbouring SMs that ask for the same lines at about the same time are served as one. So they
 * should have in common the factor that each loads more of, once multicast has had its share. Where
 * that is close, they share the larger matrix, since more of its lines come from memory.
 * `bits` is the width of A's elements over that of B's. */
static inline bool hopper_walks_across(const problem *work, const tile_config *config,
                                       double bits) {
    const double loads = bits * (config->m * config->cluster_m) / (config->n * config->cluster_n);
    return !work->routing && !work->interleaved &&
           loads * loads * loads * bits * (double)work->m > (double)work->n;
}

static inline bool hopper_has_short_k(const problem *work, const arch_facts *arch, int tile_k) {
    return (double)work->k <= arch->fitted->matmul.few_k_blocks * tile_k;
}

/* What sets one wgmma kernel's step apart from another's. */
typedef struct hopper_step {
    const strategy *kernel;
    int consumers;
    int stage_bytes; /* with TMA stores; else 0 */
    int b_row_bytes; /* of each row of B in one of TMA's boxes */
} hopper_step;

/* Adds the step, with its tensor maps, its problem and WGMMA_CONSTANTS. */
void hopper_add_step(plan *made, const problem *given, const tile_config *config, const target *gpu,
                     const hopper_step *own);

/* For another kernel's K-major B: the map at this offset has boxes of one line of so many rows. */
void hopper_set_b_map(plan *made, size_t at, problem *work, int rows);

/* A factor's map among the TmaParams at `at`, and the map for its last rows at `edge_at`. */
void hopper_set_operand_maps(plan *made, size_t at, size_t edge_at, problem *work,
                             const tile_config *config, int side, int row_bytes);

/* False when TMA cannot store the output. */
bool hopper_set_out_map(plan *made, size_t at, problem *work, bool transposed, int cluster_k);

/* Gives RESIDUAL. Unless that is 0, it adds ResidualParams. */
int32_t hopper_add_residual_map(plan *made, problem *work, const tile_config *config);

/* The epilogue's input that TMA can load for matmul/residual.cu, or 0. */
int hopper_residual(const problem *work);

/* The cycles that TMA takes for one line of a factor, by the alignment of its rows. */
double hopper_line_cycles(const matrix *which, const fitted_numbers *fitted);

/* The most k, up to `most`, that never spans two blocks of either factor's inner tensors. */
int hopper_group_k(const problem *work, int most);

/* The SCALE_RUN of a kernel that loads the inner tensors of so many rows of A and of B. */
int hopper_scale_run(const problem *work, int tile_k, int consumers, const int *rows);
