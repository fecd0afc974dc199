#include "family/family.h"

extern const family elementwise_family, embedding_family, reduce_family, softmax_family,
    rowwise_family, matmul_family, attention_family;

static const spec_form *const forms[] = {
    &elementwise_family.form, &embedding_family.form, &reduce_family.form,    &softmax_family.form,
    &rowwise_family.form,     &matmul_family.form,    &attention_family.form, NULL,
};

static kiln_status complete_workload(const spec *op, workload *shapes) {
    call bound;
    TRY(call_bind_workload(op, shapes, &bound));
    if (!shapes->inferred) return KILN_OK;
    for (int i = op->input_count; i < op->tensor_count; i++)
        if (shapes->inferred & operand_bit(i)) TRY(call_infer(&bound, i, &shapes->tensors[i]));
    shapes->given |= shapes->inferred;
    shapes->inferred = 0;
    return call_bind_workload(op, shapes, &bound);
}

const spec_catalog family_catalog = {forms, complete_workload};
