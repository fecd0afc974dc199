/* The one function that libkiln_refit.so has beyond the library's own. */
#include "plan/arch.h"

/* The table's numbers after its tiles, in the order of fitted.h. They steer every later plan. */
__attribute__((visibility("default"))) double *kiln_refit_numbers(int arch);

double *kiln_refit_numbers(int arch) {
    return &((fitted_numbers *)arch_facts_of(arch)->fitted)->kernel_cycles;
}
