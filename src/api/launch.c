#include "runtime/launch.h"

#include "plan/planner.h"
#include "runtime/kernel.h"
#include "runtime/record.h"

kiln_status kiln_launch(kiln_op *op, const kiln_arg *args, size_t count, kiln_stream stream) {
    REQUIRE(op);
    return op_status(op, op->context->device->ops ? op_launch(op, args, count, stream)
                                                  : context_need_device(op->context));
}

static kiln_status infer_output(const spec *op, const kiln_arg *args, size_t count,
                                const char *output, kiln_tensor *tensor) {
    const int index = spec_find_operand(op, output);
    if (index < op->input_count || index >= op->tensor_count) {
        const char *names[MAX_OPERANDS + 1];
        spec_operand_names(op, names);
        names[op->tensor_count] = NULL;
        error_set("unknown output \"%.80s\"", output);
        error_append_choices(output, names + op->input_count);
        return KILN_ERROR_ARGUMENT;
    }
    call bound;
    TRY(call_bind(op, args, count, BIND_INPUTS, &bound));
    return call_infer(&bound, index, tensor);
}

kiln_status kiln_infer_layout(const kiln_op *op, const kiln_arg *args, size_t count,
                              const char *output, kiln_tensor *tensor) {
    REQUIRE(op);
    REQUIRE(output);
    REQUIRE(tensor);
    return op_status(op, infer_output(op->spec, args, count, output, tensor));
}

kiln_status kiln_infer(const kiln_op *op, const kiln_arg *args, size_t count, const char *output,
                       kiln_tensor *tensor) {
    REQUIRE(op);
    REQUIRE(output);
    REQUIRE(tensor);
    TRY(op_status(op, infer_output(op->spec, args, count, output, tensor)));
    tensor_make_contiguous(tensor);
    return KILN_OK;
}

/* For a context that has only an architecture. */
static kiln_status fetch_images(kiln_op *op, const call *bound, size_t *scratch_bytes) {
    plan steps;
    TRY(op_plan(op, bound, &steps));
    for (int s = 0; s < steps.step_count; s++) {
        kernel_image image;
        TRY(kernel_fetch_image(op, &steps, s, &image));
        image_free(&image);
    }
    *scratch_bytes = steps.scratch_bytes;
    return KILN_OK;
}

static kiln_status check_planned_scalars(const call *bound) {
    const spec *op = bound->spec;
    for (int i = op->tensor_count; i < op->operand_count; i++)
        if (planner_reads_scalar(op, i) && !op->operands[i].optional &&
            !(bound->given & operand_bit(i)))
            return FAIL(KILN_ERROR_ARGUMENT, "\"%s\" is missing, and the plan depends on it",
                        op->operands[i].name);
    return KILN_OK;
}

static kiln_status prepare_call(kiln_op *op, const kiln_arg *args, size_t count,
                                size_t *scratch_bytes) {
    call bound;
    TRY(call_bind(op->spec, args, count, BIND_SHAPES, &bound));
    TRY(check_planned_scalars(&bound));
    record_call(op, &bound);
    if (!op->context->device->target.arch) return KILN_OK;
    return op->context->device->ops ? op_prepare(op, &bound, scratch_bytes)
                                    : fetch_images(op, &bound, scratch_bytes);
}

kiln_status kiln_prepare(kiln_op *op, const kiln_arg *args, size_t count, size_t *workspace_bytes) {
    REQUIRE(op);
    size_t scratch_bytes = 0;
    TRY(op_status(op, prepare_call(op, args, count, &scratch_bytes)));
    if (workspace_bytes) *workspace_bytes = scratch_bytes;
    return KILN_OK;
}
