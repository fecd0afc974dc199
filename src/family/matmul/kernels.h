/* The matmul kernels, as the planner sees them. */
#pragma once

#include "family/matmul/step.h"

#include <string.h>

/* For the models of time, where fmin and fmax would each cost a call. */
static inline double lesser(double a, double b) { return a < b ? a : b; }
static inline double greater(double a, double b) { return a > b ? a : b; }

enum {
    KERNEL_CORES = GENERAL_KERNEL + 1,
    KERNEL_MMA,
    KERNEL_WGMMA,
    KERNEL_FEW_ROWS,
    KERNEL_SMALL,
    KERNEL_PINGPONG,
    KERNEL_DEPTHWISE,
    KERNEL_FEW_CHANNELS,
    KERNEL_HALO,
    KERNEL_GEMV,
    KERNEL_SHORT_K,
    KERNEL_END
};
static inline bool is_wgmma(int kernel) {
    return kernel == KERNEL_WGMMA || kernel == KERNEL_PINGPONG || kernel == KERNEL_HALO;
}
enum { AT_M, AT_N, AT_K, AT_STAGES, AT_CLUSTER, AT_SPLIT_K }; /* a tile's values */

enum { MAX_STAGES = 12, MOST_SPLITS = 256, LOWEST_TILE = 8 /* of the kernels for few rows */ };

extern const char *const matmul_kernel_names[];

#define MATMUL_TILE_PARAMETERS(largest_cluster)                                                    \
    {                                                                                              \
        [AT_M] = {"m", 8, 256, 8}, [AT_N] = {"n", 16, 256, 16}, [AT_K] = {"k", 8, 1024, 8},        \
        [AT_STAGES] = {"stages", 1, MAX_STAGES, 1},                                                \
        [AT_CLUSTER] = {"cluster", 1, largest_cluster, 1},                                         \
        [AT_SPLIT_K] = {"split_k", 1, MOST_SPLITS, 1},                                             \
    }

struct schedule;

typedef struct matmul_kernel {
    /* The tiles that the planner may choose for elements of this size, ended by m = 0. */
    const tile_cost *(*tiles)(const fitted_numbers *fitted, int size);
    /* The limit that a tile breaks with elements of this size, or NULL. Zeros break none. */
    const char *(*limit)(const int32_t *values, int size);
    /* Chooses the stages, if they are 0. Gives the bytes of shared memory. */
    int (*complete)(int32_t *values, const problem *work, const arch_facts *arch);
    void (*add_step)(plan *made, const problem *work, const tile_config *config, const target *gpu);

    /* These may be NULL. */

    /* For a kernel with clusters: the cycles that loading a k-block takes, at least. */
    double (*load_cycles)(const problem *work, const tile_config *config,
                          const fitted_numbers *fitted, int64_t waves);
    /* The cycles that a k-block takes once it is loaded, where they depend on the problem. The tile
     * may be one that `limit` or `obstacle` goes on to refuse. */
    double (*work_cycles)(const problem *work, const fitted_numbers *fitted, int m, int n, int k);
    /* Why a possible tile does not suit a problem, or NULL. */
    const char *(*obstacle)(const problem *work, const int32_t *values);
    /* Whether a cluster of so many blocks has room to add up their splits of one tile. */
    bool (*can_sum_in_cluster)(const problem *work, const tile_config *config, int blocks,
                               int shared_limit);
    /* How many times its tile's k a k-block takes, unless that is pinned. The default is 1. */
    int (*depth)(const problem *work, const arch_facts *arch);

    /* These are for the kernels of quantised factors, whose tiles count k in elements: their `size`
     * is 1, except on the CUDA cores. */

    /* Why the kernel does not take the problem, or NULL. It may transpose the problem, and change
     * its accumulator. `pinned` says that the spec asks for this kernel. */
    const char *(*prepare)(problem *work, const target *gpu, bool pinned);
    /* Whether it reads a factor in place, or needs it packed first. NULL: it reads any. */
    bool (*reads)(const matrix *which);
    /* NULL, or a model of time of its own, in place of schedule_choose, `tiles` and `complete`. */
    const char *(*choose)(const problem *work, const target *gpu, const tile *wanted,
                          struct schedule *best);
} matmul_kernel;

extern const matmul_kernel cores_kernel, mma_kernel, wgmma_kernel, few_rows_kernel, small_kernel,
    pingpong_kernel, depthwise_kernel, few_channels_kernel, halo_kernel, gemv_kernel,
    short_k_kernel;

static inline const matmul_kernel *matmul_kernel_of(int kernel) {
    static const matmul_kernel *const kernels[KERNEL_END] = {
        [KERNEL_CORES] = &cores_kernel,         [KERNEL_MMA] = &mma_kernel,
        [KERNEL_WGMMA] = &wgmma_kernel,         [KERNEL_FEW_ROWS] = &few_rows_kernel,
        [KERNEL_SMALL] = &small_kernel,         [KERNEL_PINGPONG] = &pingpong_kernel,
        [KERNEL_DEPTHWISE] = &depthwise_kernel, [KERNEL_FEW_CHANNELS] = &few_channels_kernel,
        [KERNEL_HALO] = &halo_kernel,           [KERNEL_GEMV] = &gemv_kernel,
        [KERNEL_SHORT_K] = &short_k_kernel};
    return kernels[kernel];
}

extern const matmul_kernel quantized_cores_kernel, quantized_mma_kernel, quantized_few_rows_kernel,
    quantized_wgmma_kernel;
extern const matmul_kernel *const quantized_kernels[KERNEL_END];
/* For the strategy of a kernel that includes matmul/quantized.cu. */
extern const slot_filler quantized_slots[];

/* Whether its factors are f32 or f64, and must keep all their bits. */
static inline bool problem_is_exact(const problem *work) {
    const kiln_dtype dtype = work->matrices[A].dtype;
    return dtype == KILN_F64 || (dtype == KILN_F32 && !matmul_of(work->call->spec)->tf32);
}

/* What `mma` is for an exact problem, and `few_rows` for one that it reads across. */
extern const matmul_kernel f64_mma_kernel, few_rows_across_kernel;
/* Whether this GPU multiplies exact f32 on its f64 tensor cores. */
bool widens_f32(const target *gpu);
/* Whether such a product copies this factor to shared memory an element at a time. */
bool f64_mma_copies_words(const matrix *which);
/* May give its schedule more stages, so that its blocks spread evenly over the SMs. */
void f64_mma_even_out(const problem *work, const arch_facts *arch, struct schedule *how);
void mma_add_warps_step(plan *made, const problem *work, const tile_config *config, int warp_m,
                        int warp_n);
/* Whether B is not K-major, and few_rows reads it in place all the same. */
bool few_rows_reads_across(const problem *work);
/* Plans the form of few_rows that is for one row, if that suits the problem. */
bool plan_one_row(const problem *work, const target *gpu, plan *made);

static inline const matmul_kernel *matmul_kernel_for(const problem *work, int kernel) {
    if (has_quantized_factor(work->call->spec)) return quantized_kernels[kernel];
    if (kernel == KERNEL_MMA && problem_is_exact(work)) return &f64_mma_kernel;
    if (kernel == KERNEL_FEW_ROWS && few_rows_reads_across(work)) return &few_rows_across_kernel;
    return matmul_kernel_of(kernel);
}

/* One k-block of A and of B in shared memory. */
static inline int tile_stage_bytes(const int32_t *values, const problem *work) {
    return stage_bytes(values[AT_M], values[AT_N], values[AT_K], work->matrices[A].size,
                       work->matrices[B].size);
}

void plan_matmul_general(problem *work, const target *gpu, plan *made);
/* On the CUDA cores, f64 keeps the sums of i8 by i8 exact. */
void widen_integer_sums(problem *work);
static inline bool problem_is_invariant(const problem *work) {
    return work->call->spec->batch_invariant;
}
#define NOT_TRANSPOSABLE                                                                           \
    "in a routed or gated product, its kernel needs the weight to have no more bits than x"
#define NOT_DEPTHWISE "its kernel takes only a conv with one channel in each group"
#define NOT_FEW_CHANNELS                                                                           \
    "its kernel takes only a conv over one or two axes, with at most 32 channels in a group, "     \
    "that "                                                                                        \
    "is not pointwise"
#define NOT_HALO                                                                                   \
    "its kernel takes only a convolution on sm_90 with a stride of 1 or like phases, 2 to 8 "      \
    "adjacent rows of taps, and outputs in whole patches of 8 by 8"
#define TOO_LARGE "the call is too large for its kernel's indices"
#define NOT_INVARIANT "its kernel adds in an order that depends on the count of rows"

/* Whether the kernel `small` is the best for a problem. It takes any that is not quantised,
 * routed or gated. */
bool products_are_small(const problem *work, const target *gpu);
bool plan_small(problem *work, const target *gpu, plan *made);
/* Whether the kernel `short_k` takes a problem, and is the best for it. */
bool suits_short_k(const problem *work, const target *gpu);
bool plan_short_k(const problem *work, const target *gpu, plan *made);
/* Whether the kernel `gemv` is the best for a problem that it takes. */
bool suits_gemv(const problem *work);
bool plan_gemv(problem *work, const target *gpu, plan *made);
/* Plans one row so that it gets the bits of mixed_wgmma with a k of 128 and no split. False, with
 * the plan unchanged, if it cannot, or if that kernel would keep over half of the SMs busy. */
bool plan_ordered_gemv(const problem *work, const target *gpu, plan *made);
void hopper_add_plain_step(plan *made, const problem *work, const tile_config *config,
                           const target *gpu, const strategy *kernel);
/* A wgmma has 64 rows, and nearly any count of columns. So a tile whose m is no multiple of 64 runs
 * with its factors swapped. It leaves no partials. */
static inline bool wgmma_swaps(int m) { return m % WGMMA_M != 0; }
bool wgmma_can_swap(const problem *work);
static inline int wgmma_rows(int m, int n) { return wgmma_swaps(m) ? n : m; }
/* Whether the wgmma kernels can read this operand where it lies. */
bool wgmma_reads(const matrix *which);
/* Whether they take it only as A: wgmma itself reads no tf32 that is not K-major. */
static inline bool wgmma_reads_through_registers(const matrix *which) {
    return which->dtype == KILN_F32 && !matrix_runs_along_rows(which);
}
/* Whether the output runs down its columns, and TMA can store it. */
bool wgmma_stores_transposed(const problem *work);
/* Why their producer cannot gather the problem's A, or NULL. */
const char *wgmma_gather_obstacle(const problem *work);

/* Plans a call: its norm and rotary embedding, if it has them, and its product by `plan_problem`.
 */
bool plan_with_fusions(const call *bound, const target *gpu, plan *made,
                       bool (*plan_problem)(problem *work, const target *gpu, plan *made));
/* Plans a problem that is small, with any kernel but the general one. */
bool plan_product(problem *work, const target *gpu, plan *made);
bool suits_tensor_cores(const problem *work, const target *gpu);
bool is_better_transposed(const problem *work);
/* Whether another launch would cost more than it could save. */
bool problem_is_tiny(const problem *work);
/* Whether a copy of a factor that the kernel cannot read in place is possible, and pays. */
bool worth_packing(const problem *work, int kernel, int side, bool pinned);
/* Adds a step that copies A or B to K-major rows in scratch memory, aligned to so many bytes, and
 * points the problem at the copy. Gives the elements between its rows. */
int64_t plan_pack(problem *work, int side, int alignment, plan *made);
/* Whether the kernels for few rows, at their lowest tile, give each row tiles of its own. */
bool suits_row_by_row(const problem *work);
/* Adds the step that lists a routed product's tiles, and tells `product` where. It uses up the
 * problem's routing tensor. Very few rows need no such step. */
void plan_route(problem *work, tile_config *product, const target *gpu, plan *made);
/* Adds the step that sums the split-K partials. */
void plan_matmul_finish(const problem *work, const tile_config *split, plan *made);

/* How a problem is carried out. From row `tail_start` of one side on, the tiles would fill only
 * part of a wave. That tail runs afterwards, with k split so that it fills the GPU. */
typedef struct schedule {
    tile tile;
    tile_config config;
    int tail_side;
    int64_t tail_start, tail_splits; /* 0: there is no tail */
    bool tail_in_clusters;           /* as `cluster_sums` */
    double cycles;
} schedule;
