/* Chosen one at a time, each for the most that it brings seeded products nearer the modelled time
 * of their best tile. A value is pinned wherever the planner's own would make two kernels of one.
 */
#include "family/matmul/kernels.h"

#define TILE(kernel, m, n, k, stages, splits)                                                      \
    {                                                                                              \
        kernel, {                                                                                  \
            [AT_M] = (m), [AT_N] = (n), [AT_K] = (k), [AT_STAGES] = (stages), [AT_CLUSTER] = 1,    \
            [AT_SPLIT_K] = (splits)                                                                \
        }                                                                                          \
    }

/* clang-format off */
const tile matmul_fallback_tiles[] = {
    /*   kernel             m    n     k  stages  splits */
    TILE(KERNEL_WGMMA,    128, 128,    0, 6,  1),
    TILE(KERNEL_WGMMA,     64,  64,   64, 8,  2),
    TILE(KERNEL_WGMMA,     64,  64,   64, 8,  1),
    TILE(KERNEL_WGMMA,     64,  64,   64, 8,  4),
    TILE(KERNEL_WGMMA,    128,  96,    0, 7,  1),
    TILE(KERNEL_WGMMA,     64, 128,   64, 8,  1),
    TILE(KERNEL_WGMMA,    128, 160,    0, 5,  1),
    TILE(KERNEL_WGMMA,     64,  96,  128, 5,  1),
    TILE(KERNEL_WGMMA,    128, 128,    0, 6,  4),
    TILE(KERNEL_WGMMA,    192, 128,    0, 5,  1),
    TILE(KERNEL_WGMMA,     64,  96,  128, 5,  4),
    TILE(KERNEL_WGMMA,    128, 128,    0, 6,  2),
    TILE(KERNEL_WGMMA,     96, 128,    0, 7,  2),
    TILE(KERNEL_WGMMA,     64,  64,   64, 8, 16),
    TILE(KERNEL_PINGPONG, 128, 128,    0, 0,  1),
    TILE(KERNEL_MMA,      128, 128,    0, 0,  1),
    TILE(KERNEL_MMA,       64,  64,    0, 0,  1),
    TILE(KERNEL_MMA,       64,  64,    0, 0,  0),
    TILE(KERNEL_CORES,    128, 128,    0, 0,  1),
    TILE(KERNEL_CORES,     64,  64,    0, 0,  1),
    TILE(KERNEL_CORES,     64,  64,    0, 0,  0),
    TILE(KERNEL_CORES,     16,  32,    0, 0,  1),
    TILE(KERNEL_FEW_ROWS,   8,  16,  512, 0,  1),
    TILE(KERNEL_FEW_ROWS,   8,  16, 1024, 0,  0),
    {0},
};
/* clang-format on */
