#include "runtime/op.h"

void op_release(kiln_op *op) {
    if (atomic_fetch_sub(&op->references, 1) > 1) return;
    spec_release(op->spec);
    arena_free(&op->pool);
    free(op);
}

kiln_status op_dtypes(const kiln_op *op, uint64_t wanted, uint32_t *dtypes) {
    *dtypes = op->spec->dtypes;
    if (wanted && spec_uses_call_dtype(op->spec)) *dtypes &= (uint32_t)wanted;
    if (*dtypes) return KILN_OK;
    return FAIL(KILN_ERROR_ARGUMENT, "the spec allows only %s",
                dtype_set_text(op->spec->dtypes).text);
}

kiln_status op_check_workload(const kiln_op *op, const kiln_workload *shapes) {
    if (shapes->spec == op->spec) return KILN_OK;
    return FAIL(KILN_ERROR_ARGUMENT, "the workload was made for another op");
}

kiln_status op_check_plan(kiln_op *op, const plan *made) {
    TRY(plan_check(made));
    if (made->passed_over && !atomic_exchange(&op->told_passed_over, true))
        log_say(&op->context->log, KILN_LOG_NOTICE,
                "%s: the spec's tile does not suit a call, and was passed over: %s", op->spec->name,
                made->passed_over);
    return KILN_OK;
}
