/* The kernel of templates/matmul/quantized_mma.cu, which serves as few_rows and as mma. */
#pragma once

#include "family/matmul/schedule.h"

enum { FEW_QUANTIZED_ROWS = 16 };

/* These say on the host what the template's constants of the same names do. */
bool multiplies_integers(const problem *work);
bool is_prescaled(const problem *work);
bool has_offsets(const quantization *of);
bool has_scales_in_runs(const problem *work, int side, int tile_k);
/* The k over which sums share their scales, within a slice; 0 when the main loop scales none. */
int group_k(const problem *work, int slice_k);

/* How a block's warps share a tile. */
typedef struct warp_layout {
    int m, n, slice_k;  /* of one warp */
    int warps_k, warps; /* that multiply */
    int loaders;        /* more warps, which only load and store */
    int blocks_an_sm;   /* of this grid */
    int places;         /* for blocks in an SM: those, or one more for the next grid's */
    double cycles;      /* for an SM to multiply one k-block */
} warp_layout;

/* The fastest for this tile and its splits. `warps` is 0 when none fits the registers. */
warp_layout choose_warp_layout(const problem *work, const tile_config *config,
                               const arch_facts *arch);
const char *choose_quantized_tile(const problem *work, const target *gpu, const tile *wanted,
                                  schedule *best);
