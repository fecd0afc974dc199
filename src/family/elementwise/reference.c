#include "family/elementwise/elementwise.h"
#include "family/slots.h"

#include <stdlib.h>

static void evaluate_element(const reference_run *run, const evaluation *evaluator,
                             estimate *variables, const int64_t *index) {
    const call *bound = run->call;
    const spec *op = bound->spec;
    const int rank = bound->tensors[op->input_count]->rank;
    char bits[MAX_OPERANDS][sizeof(int64_t)]; /* an output may be an input's memory */
    for (int i = 0; i < op->input_count; i++) {
        memcpy(bits[i], tensor_element(bound->tensors[i], rank, index),
               (size_t)call_element_size(bound, i));
        variables[i] = reference_load(bound->tensors[i], bits[i]);
    }
    expr_evaluate(evaluator);
    for (int i = op->input_count; i < op->tensor_count; i++) {
        char *at = tensor_element(bound->tensors[i], rank, index);
        const int source = copied_input(op, bound->dtype, i);
        if (source >= 0)
            memcpy(at, bits[source], (size_t)call_element_size(bound, i));
        else
            reference_store(run, i, at, evaluator->values[op->operands[i].expression]);
    }
}

kiln_status elementwise_reference(reference_run *run) {
    const int lead = run->call->spec->input_count;
    if (run->call->extents[lead].count == 0) return KILN_OK;
    const kiln_tensor *shape = run->call->tensors[lead];
    estimate variables[MAX_OPERANDS];
    evaluation evaluator;
    TRY(reference_evaluator(run, variables, &evaluator));
    int64_t index[KILN_MAX_RANK] = {0};
    do {
        evaluate_element(run, &evaluator, variables, index);
    } while (index_next(shape->rank, shape->shape, index));
    free(evaluator.values);
    return KILN_OK;
}
