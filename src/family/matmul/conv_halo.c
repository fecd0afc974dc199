/* The wgmma kernel with the loader of templates/matmul/halo_loader.cu. With few output channels,
 * loading each tap's windows anew takes longer than multiplying them. */
#include "family/matmul/conv_implicit.h"
#include "family/matmul/hopper.h"

enum { LEAST_STAGES = 3, WIDEST = 128 };

static const char *limit(const int32_t *values, int size) {
    (void)size;
    if (values[AT_M] % WGMMA_M != 0 || values[AT_N] % WGMMA_M != 0 || values[AT_N] > WIDEST)
        return "for halo, m is a multiple of 64, and n is 64 or 128";
    if (values[AT_K] || values[AT_CLUSTER] > 1 || values[AT_SPLIT_K] > 1)
        return "halo takes no k, cluster or split";
    return values[AT_STAGES] == 1 ? "halo needs at least 2 stages" : NULL;
}

const matmul_kernel halo_kernel = {.limit = limit};

/* It adds up the taps in an order of its own, so an invariant op must take it in every batch or in
 * none. With groups, it may depend on the batch whether TMA reaches x. */
static bool suits(const implicit *of, const problem *work) {
    const product_axis *down = &of->axes[1], *across = &of->axes[2];
    return matrix_im2col_axes(&work->matrices[A]) == 2 && !of->uneven &&
           (!problem_is_invariant(work) || of->conv->groups == 1) && down->taps > 1 &&
           down->taps <= PATCH_EDGE && down->step == 1 && abs_i64(down->tap_step) == 1 &&
           across->step == 1 && down->rows % PATCH_EDGE == 0 && across->rows % PATCH_EDGE == 0;
}

/* Loads set the pace, so the best tile has the SMs load least, with a warpgroup for each patch. Its
 * m is 0 when none fits. */
static tile_config choose_tile(const problem *work, int height, const arch_facts *arch,
                               const int32_t *wanted) {
    const int n = wanted[AT_N] ? wanted[AT_N] : work->n > WGMMA_M ? WIDEST : WGMMA_M;
    tile_config best = {0};
    int64_t least = INT64_MAX;
    for (int m = WGMMA_M; m <= max_i64(3 * WGMMA_M, wanted[AT_M]); m += WGMMA_M) {
        int32_t values[AT_SPLIT_K + 1] = {m, n, [AT_STAGES] = wanted[AT_STAGES]};
        const int stage = halo_stage_bytes(m, n, height);
        tile_config each = plain_config(m, n, height * LINE_BYTES / work->matrices[A].size);
        each.shared_bytes = hopper_complete(values, work, stage, arch);
        each.stages = values[AT_STAGES], each.halo = height;
        const int64_t bytes = divide_up(config_tiles(&each, work), arch->sm_count) * stage;
        if ((wanted[AT_M] ? m == wanted[AT_M] : each.stages >= LEAST_STAGES || wanted[AT_STAGES]) &&
            each.shared_bytes <= arch->shared_bytes && bytes < least)
            best = each, least = bytes;
    }
    return best;
}

bool plan_halo(const implicit *of, const problem *work, const target *gpu, plan *made) {
    static const strategy halo = {"halo", "matmul/wgmma.cu", "matmul_wgmma", .pdl = true,
                                  .arch_specific = true};
    const arch_facts *arch = arch_facts_of(gpu->arch);
    if (!suits(of, work)) return plan_pass_over(made, NOT_HALO);
    const tile_config config = choose_tile(work, (int)of->axes[1].taps, arch, made->tile.values);
    if (!config.m) return plan_pass_over(made, "its stages pass this GPU's shared memory");
    /* Wider layers wait for the tensor cores, and smaller ones do better to split k. */
    const bool splits =
        !problem_is_invariant(work) && 2 * config_tiles(&config, work) < arch->sm_count;
    if (made->tile.kernel != KERNEL_HALO && (work->n > WGMMA_M || splits)) return false;
    made->tile = (tile){KERNEL_HALO, {config.m, config.n, [AT_STAGES] = config.stages}};
    hopper_add_plain_step(made, work, &config, gpu, &halo);
    return true;
}
