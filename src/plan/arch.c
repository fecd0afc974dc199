#include "plan/arch.h"

enum { KIB = 1024 };

/* Only sm_90 has been measured, so the others borrow its fitted numbers. */
/* clang-format off */
const arch_facts arch_table[] = {
    /* arch, SMs, shared memory, mma, wgmma, clusters, PDL, f64, fitted numbers; the GPU counted */
    {121,  48,  99 * KIB, true,  false, true,  true,    0, &fitted_sm_90}, /* GB10 */
    {120, 188,  99 * KIB, true,  false, true,  true,    0, &fitted_sm_90}, /* RTX PRO 6000 */
    {110,  20, 227 * KIB, true,  false, true,  true,    0, &fitted_sm_90}, /* Thor */
    {103, 148, 227 * KIB, true,  false, true,  true,    0, &fitted_sm_90}, /* B300 */
    {101,  20, 227 * KIB, true,  false, true,  true,    0, &fitted_sm_90}, /* Thor, before CUDA 13 */
    {100, 148, 227 * KIB, true,  false, true,  true,    0, &fitted_sm_90}, /* B200 */
    { 90, 132, 227 * KIB, true,  true,  true,  true,  128, &fitted_sm_90}, /* H100 */
    { 89, 142,  99 * KIB, true,  false, false, false,   0, &fitted_sm_90}, /* L40S */
    { 87,  16, 163 * KIB, true,  false, false, false,   0, &fitted_sm_90}, /* Orin */
    { 86,  84,  99 * KIB, true,  false, false, false,   0, &fitted_sm_90}, /* A40 */
    { 80, 108, 163 * KIB, true,  false, false, false,  64, &fitted_sm_90}, /* A100 */
    { 75,  72,  64 * KIB, false, false, false, false,   0, &fitted_sm_90}, /* RTX 8000 */
    {0},
};
/* clang-format on */

const arch_facts *arch_facts_of(int arch) {
    const arch_facts *row = arch_table;
    while (row->arch > arch && row[1].arch) row++;
    return row;
}
