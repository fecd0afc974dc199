#include "family/matmul/few_rows_choice.h"

#include "family/matmul/hopper.h"

enum { FEW_ROWS_N = 16 }; /* of its least tile */

/* few_rows starts and ends sooner than the tiled kernels. That decides a product of a short k, with
 * any count of rows, while each of its blocks has an SM, or in exact f32 half of one. */
bool few_rows_is_brief(const problem *work, const target *gpu) {
    const arch_facts *arch = arch_facts_of(gpu->arch);
    const matmul_limits *limits = &arch->fitted->matmul;
    const int size = work->matrices[B].size;
    const int64_t blocks =
        work->batches * divide_up(work->m, FEW_ROWS / 2) * divide_up(work->n, FEW_ROWS_N);
    const bool exact = is_exact_f32(work),
               k_major = matrix_has_full_vectors(&work->matrices[B], true);
    const double most =
        exact && k_major ? limits->exact_few_rows_blocks : limits->few_rows_blocks[0];
    return (double)blocks <= most * arch->sm_count &&
           (double)(work->k * size) <= 2 * limits->few_rows_k && has_wgmma(gpu) && !work->routing &&
           (size == 2 || exact) && matrix_has_full_vectors(&work->matrices[A], true) &&
           (k_major || few_rows_reads_across(work));
}

/* In 16 bits, wgmma splits k with no second launch, fetches a light weight while the kernel before
 * drains, and reads a very large one faster. */
static bool beats_wgmma(const problem *work, const arch_facts *arch) {
    const matmul_limits *limits = &arch->fitted->matmul;
    const double bytes = problem_weight_bytes(work);
    if (!work->matrices[B].constant && bytes >= arch->fitted->streamed_weight_bytes) return false;
    if (work->batches > 1 || work->swapped || !wgmma_reads(&work->matrices[A])) return true;
    const double blocks_an_sm = (double)divide_up(work->n, FEW_ROWS_N) / arch->sm_count;
    if ((double)work->k > limits->few_rows_k)
        return blocks_an_sm > limits->few_rows_blocks[1] &&
               bytes > arch->fitted->light_weight_bytes;
    const bool overlaps = 2 * divide_up(work->n, WGMMA_M) <= arch->sm_count ||
                          hopper_has_short_k(work, arch, WGMMA_M);
    return blocks_an_sm <= limits->few_rows_blocks[0] || !overlaps;
}

/* Every block reads all of A, which past 8 rows costs more than Hopper's idle tensor cores. On the
 * CUDA cores, few_rows may beat the general tiles up to 32 rows, but k must be long enough to give
 * each warp some. */
bool suits_few_rows(const problem *work, const target *gpu) {
    const int size = work->matrices[B].size;
    const int64_t rows = problem_height(work);
    if (few_rows_is_brief(work, gpu)) return true;
    if (size > 2 && work->k * size < FEW_ROWS_WARPS * 4 * VECTOR_BYTES) return false;
    if (is_exact_f32(work)) return rows <= 2 * FEW_ROWS;
    if (rows > FEW_ROWS || !has_wgmma(gpu) || !wgmma_reads(&work->matrices[B]))
        return rows <= FEW_ROWS;
    /* Some experts have far more rows than the average, and few_rows would read those again. */
    if (work->routing) return rows <= FEW_ROWS / 2 && (size > 2 || work->m <= FEW_ROWS * 2);
    return rows <= FEW_ROWS / 2 && (size > 2 || beats_wgmma(work, arch_facts_of(gpu->arch)));
}

/* On a B that is not K-major, few_rows loads each pair of rows in turn. So from half a tile's rows
 * on, mma is faster unless the weight is light for so many rows. */
bool few_rows_is_slow_across(const problem *work, const target *gpu) {
    const double most = arch_facts_of(gpu->arch)->fitted->matmul.across_row_bytes;
    return problem_height(work) > FEW_ROWS / 4 &&
           problem_weight_bytes(work) * (double)problem_height(work) > most;
}
