#include "family/elementwise/elementwise.h"

#include <stdlib.h>

kiln_status elementwise_reference(reference_run *run) {
    const int lead = run->call->spec->input_count;
    if (run->call->extents[lead].count == 0) return KILN_OK;
    const kiln_tensor *shape = run->call->tensors[lead];
    estimate variables[MAX_OPERANDS];
    evaluation evaluator;
    TRY(reference_evaluator(run, variables, &evaluator));
    int64_t index[KILN_MAX_RANK] = {0}, at = 0;
    do {
        reference_evaluate_element(run, &evaluator, variables, index);
    } while (reference_next_index(run, shape->rank, shape->shape, SAMPLED_ELEMENTS, &at, index));
    free(evaluator.values);
    return KILN_OK;
}
