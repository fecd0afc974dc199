#include "plan/call.h"

#include "base/overlap.h"
#include "plan/planner.h"
#include "spec/workload.h"

#include <math.h>
#include <string.h>

#define REFUSE(...) FAIL(KILN_ERROR_ARGUMENT, __VA_ARGS__)

static kiln_status measure(const char *name, const kiln_tensor *tensor, bind_mode mode,
                           tensor_extent *extent) {
    const kiln_status status =
        mode == BIND_DATA ? tensor_measure_data(tensor, extent) : tensor_measure(tensor, extent);
    if (status != KILN_OK) {
        error_prefix("\"%s\": ", name);
        return status;
    }
    if (extent->count > 0 && (uintptr_t)tensor->data & (uintptr_t)(dtype_size(tensor->dtype) - 1))
        return REFUSE("\"%s\": the address %p is not a multiple of %d, the size of %s", name,
                      tensor->data, dtype_size(tensor->dtype), kiln_dtype_name(tensor->dtype));
    return KILN_OK;
}

static kiln_status bind_tensor(call *bound, int index, const kiln_tensor *tensor, bind_mode mode) {
    const spec *op = bound->spec;
    const operand *wanted = &op->operands[index];
    if (!tensor) return REFUSE("\"%s\": got a scalar, want a tensor", wanted->name);
    TRY(measure(wanted->name, tensor, mode, &bound->extents[index]));
    bound->tensors[index] = tensor;
    if (wanted->integer_dtype) return KILN_OK; /* it follows from the call's, once that is known */
    const uint32_t allowed = wanted->dtypes ? wanted->dtypes : op->dtypes;
    if (!(allowed & KILN_DTYPE_BIT(tensor->dtype)))
        return REFUSE("\"%s\": got %s, want %s", wanted->name, kiln_dtype_name(tensor->dtype),
                      dtype_set_text(allowed).text);
    if (!wanted->dtypes && bound->dtype && tensor->dtype != bound->dtype) {
        int other = 0;
        while (other == index || !bound->tensors[other] || op->operands[other].dtypes ||
               op->operands[other].integer_dtype)
            other++;
        return REFUSE("\"%s\": got %s, want %s like \"%s\"", wanted->name,
                      kiln_dtype_name(tensor->dtype), kiln_dtype_name(bound->dtype),
                      op->operands[other].name);
    }
    if (!wanted->dtypes) bound->dtype = tensor->dtype;
    return KILN_OK;
}

static kiln_status bind_scalar(call *bound, int index, const kiln_arg *arg) {
    const operand *wanted = &bound->spec->operands[index];
    if (arg->tensor) return REFUSE("\"%s\": got a tensor, want a scalar", wanted->name);
    const bool whole = arg->scalar == floor(arg->scalar) && fabs(arg->scalar) <= LARGEST_WHOLE;
    if (wanted->dtypes && !whole)
        return REFUSE("\"%s\": got %.17g, want a whole number below 2^53", wanted->name,
                      arg->scalar);
    const dtype_facts *type = &dtype_table[wanted->passed_as];
    if (wanted->dtypes && wanted->passed_as &&
        (arg->scalar < (double)type->lowest || arg->scalar > (double)type->highest))
        return REFUSE("\"%s\": got %.17g, which does not fit %s", wanted->name, arg->scalar,
                      type->name);
    bound->scalars[index] = arg->scalar;
    return KILN_OK;
}

static kiln_status bind_other(call *bound, const kiln_arg *arg, bind_mode mode) {
    if (strcmp(arg->name, "workspace") != 0) {
        const char *names[MAX_OPERANDS + 1];
        spec_operand_names(bound->spec, names);
        error_set("unknown argument \"%.80s\"", arg->name);
        error_append_choices(arg->name, names);
        return KILN_ERROR_ARGUMENT;
    }
    if (bound->workspace) return REFUSE("\"workspace\" is given twice");
    const kiln_tensor *tensor = arg->tensor;
    tensor_extent extent;
    if (tensor) TRY(measure(arg->name, tensor, mode, &extent));
    if (!tensor || tensor->dtype != KILN_U8 || !tensor_is_contiguous(tensor) ||
        (uintptr_t)tensor->data % 16 != 0)
        return REFUSE("\"workspace\": want a contiguous u8 tensor at a multiple of 16 bytes");
    bound->workspace = tensor;
    return KILN_OK;
}

static kiln_status bind_argument(call *bound, const kiln_arg *arg, bind_mode mode) {
    if (!arg->name) return REFUSE("an argument's name is NULL");
    const int index = spec_find_operand(bound->spec, arg->name);
    if (index < 0) return bind_other(bound, arg, mode);
    if (bound->given & operand_bit(index)) return REFUSE("\"%s\" is given twice", arg->name);
    bound->given |= operand_bit(index);
    return index < bound->spec->tensor_count ? bind_tensor(bound, index, arg->tensor, mode)
                                             : bind_scalar(bound, index, arg);
}

static kiln_status check_derived_dtype(const call *bound, int index) {
    const operand *wanted = &bound->spec->operands[index];
    const kiln_dtype got = bound->tensors[index]->dtype, due = operand_dtype(wanted, bound->dtype);
    if (got == due) return KILN_OK;
    if (due != bound->dtype || wanted->arithmetic)
        return REFUSE("\"%s\": got %s, want %s in a call of %s", wanted->name, kiln_dtype_name(got),
                      kiln_dtype_name(due), kiln_dtype_name(bound->dtype));
    const operand *like = bound->spec->operands;
    while (like->dtypes) like++;
    return REFUSE("\"%s\": got %s, want %s like \"%s\"", wanted->name, kiln_dtype_name(got),
                  kiln_dtype_name(due), like->name);
}

/* Past 2^53 a double may not be the number that the caller meant. Past i64 it saturates anyway. */
static bool is_exact_integer(double value) {
    return value == floor(value) && (fabs(value) <= LARGEST_WHOLE || fabs(value) >= 0x1p63);
}

static bool suits_integer_call(const call *bound, int scalar) {
    const operand *wanted = &bound->spec->operands[scalar];
    return !wanted->integer_dtype || !scalar_is_whole(wanted, bound->dtype) ||
           is_exact_integer(bound->scalars[scalar]);
}

/* Of the operands whose types follow from the call's dtype. */
static kiln_status check_derived_dtypes(const call *bound) {
    for (int i = 0; i < bound->spec->operand_count; i++) {
        const operand *wanted = &bound->spec->operands[i];
        if (!wanted->arithmetic && !wanted->integer_dtype) continue;
        if (bound->tensors[i]) TRY(check_derived_dtype(bound, i));
        if (wanted->role == KILN_ROLE_SCALAR && !suits_integer_call(bound, i))
            return REFUSE("\"%s\": got %.17g, want a whole number below 2^53 in a call of %s",
                          wanted->name, bound->scalars[i], kiln_dtype_name(bound->dtype));
    }
    return KILN_OK;
}

static kiln_status check_missing(const call *bound, bind_mode mode) {
    static const bind_mode needed_from[] = {[KILN_ROLE_INPUT] = BIND_INPUTS,
                                            [KILN_ROLE_IN_PLACE] = BIND_INPUTS,
                                            [KILN_ROLE_OUTPUT] = BIND_SHAPES,
                                            [KILN_ROLE_SCALAR] = BIND_DATA};
    for (int i = 0; i < bound->spec->operand_count; i++) {
        const operand *wanted = &bound->spec->operands[i];
        if (!(bound->given & operand_bit(i)) && !wanted->optional &&
            mode >= needed_from[wanted->role])
            return REFUSE("\"%s\" is missing", wanted->name);
    }
    return KILN_OK;
}

kiln_status call_check_outputs(const call *bound) {
    const spec *op = bound->spec;
    kiln_tensor shapes[MAX_OPERANDS];
    TRY(planner_of(op)->infer(bound, shapes));
    for (int i = op->input_count; i < op->tensor_count; i++) {
        const kiln_tensor *got = bound->tensors[i];
        if (!got) continue;
        if (!tensor_same_shape(got, &shapes[i]))
            return REFUSE("\"%s\": got shape %s, want %s", op->operands[i].name,
                          tensor_shape_text(got).text, tensor_shape_text(&shapes[i]).text);
        if (bound->extents[i].count > 0 && tensor_overlaps_itself(got))
            return REFUSE("\"%s\": strides %s on shape %s would write some element twice",
                          op->operands[i].name, list_text(got->rank, got->strides).text,
                          tensor_shape_text(got).text);
    }
    return KILN_OK;
}

static bool has_elements(const call *bound, int index) {
    return bound->tensors[index] && bound->extents[index].count > 0;
}

static kiln_status check_overlaps(const call *bound) {
    const spec *op = bound->spec;
    for (int output = op->input_count; output < op->tensor_count; output++) {
        const kiln_tensor *a = bound->tensors[output];
        if (!a || bound->extents[output].count == 0) continue;
        for (int other = 0; other < output; other++) {
            const kiln_tensor *b = bound->tensors[other];
            const bool may_alias = op->operands[other].may_alias;
            if (!b || bound->extents[other].count == 0 ||
                tensors_lie_apart(a, &bound->extents[output], b, &bound->extents[other]) ||
                (may_alias && tensor_same_view(a, b)) ||
                !tensors_overlap(a, &bound->extents[output], b, &bound->extents[other]))
                continue;
            return REFUSE("\"%s\" overlaps \"%s\": want %sseparate memory",
                          op->operands[output].name, op->operands[other].name,
                          may_alias ? "the identical view or " : "");
        }
    }
    return KILN_OK;
}

static void start_call(const spec *op, call *bound) {
    bound->spec = op;
    bound->dtype = KILN_NO_DTYPE;
    bound->given = 0;
    bound->workspace = NULL;
    for (int i = 0; i < op->operand_count; i++) {
        bound->tensors[i] = NULL;
        bound->scalars[i] = op->operands[i].default_value;
    }
}

kiln_status call_bind(const spec *op, const kiln_arg *args, size_t count, bind_mode mode,
                      call *bound) {
    if (count > 0 && !args) return REFUSE("args is NULL");
    start_call(op, bound);
    for (size_t i = 0; i < count; i++) TRY(bind_argument(bound, &args[i], mode));
    if (!bound->dtype) bound->dtype = default_dtype(op, op->dtypes);
    TRY(check_missing(bound, mode));
    TRY(check_derived_dtypes(bound));
    TRY(call_bind_space(bound));
    /* A declared shape may name scalars, which are no part of the signature. */
    if (mode == BIND_SHAPES || (mode == BIND_DATA && spec_needs_space(op)))
        TRY(call_check_outputs(bound));
    return mode == BIND_DATA ? check_overlaps(bound) : KILN_OK;
}

bool call_match(const spec *op, const kiln_arg *args, size_t count, call *bound) {
    if (!args || spec_needs_space(op)) return false;
    start_call(op, bound);
    for (const kiln_arg *arg = args; arg < args + count; arg++) {
        const int index = arg->name ? spec_find_operand(op, arg->name) : -1;
        if (index < 0 || index >= op->tensor_count) {
            if (bind_argument(bound, arg, BIND_DATA) != KILN_OK) return false;
            continue;
        }
        if (bound->tensors[index] || !arg->tensor || (unsigned)arg->tensor->rank > KILN_MAX_RANK)
            return false;
        bound->given |= operand_bit(index);
        bound->tensors[index] = arg->tensor;
    }
    return true;
}

void call_keep_measures(const call *bound, call_measures *kept) {
    kept->dtype = bound->dtype;
    for (int i = 0; i < bound->spec->tensor_count; i++)
        if (bound->tensors[i]) kept->extents[i] = bound->extents[i];
}

bool call_confirm(call *bound, const call_measures *kept) {
    const spec *op = bound->spec;
    bound->dtype = kept->dtype;
    for (int i = 0; i < op->tensor_count; i++) {
        if (!bound->tensors[i]) continue;
        bound->extents[i] = kept->extents[i];
        if (!bound->tensors[i]->data && kept->extents[i].count > 0) return false;
    }
    for (int i = op->tensor_count; i < op->operand_count; i++)
        if (!suits_integer_call(bound, i)) return false;
    return check_overlaps(bound) == KILN_OK;
}

kiln_status call_bind_workload(const spec *op, const workload *shapes, call *bound) {
    kiln_arg args[MAX_OPERANDS];
    TRY(call_bind(op, args, workload_arguments(shapes, op, args),
                  shapes->inferred ? BIND_INPUTS : BIND_SHAPES, bound));
    bound->dtype = shapes->dtype;
    return KILN_OK;
}

kiln_status call_infer(const call *bound, int output, kiln_tensor *tensor) {
    kiln_tensor shapes[MAX_OPERANDS];
    TRY(planner_of(bound->spec)->infer(bound, shapes));
    const operand *which = &bound->spec->operands[output];
    const bool channels_last = which->keeps_format && tensor_has_channels_last(bound->tensors[0]);
    TRY(kiln_tensor_init(tensor, NULL, operand_dtype(which, bound->dtype), shapes[output].rank,
                         shapes[output].shape));
    if (channels_last) tensor_make_channels_last(tensor);
    return KILN_OK;
}

kiln_status call_complete_workload(const spec *op, workload *shapes) {
    call bound;
    TRY(call_bind_workload(op, shapes, &bound));
    if (!shapes->inferred) return KILN_OK;
    for (int i = op->input_count; i < op->tensor_count; i++)
        if (shapes->inferred & operand_bit(i)) TRY(call_infer(&bound, i, &shapes->tensors[i]));
    shapes->given |= shapes->inferred;
    shapes->inferred = 0;
    return call_bind_workload(op, shapes, &bound);
}

bool call_is_single(const call *bound) {
    for (int i = 0; i < bound->spec->tensor_count; i++)
        if (bound->tensors[i] && bound->tensors[i]->dtype == KILN_F64) return false;
    return spec_is_single(bound->spec, bound->dtype);
}

kiln_status call_check_workspace(const call *bound, size_t bytes) {
    tensor_extent extent;
    TRY(tensor_measure(bound->workspace, &extent));
    if ((size_t)extent.count < bytes)
        return REFUSE("\"workspace\": got %zu bytes, want %zu", (size_t)extent.count, bytes);
    for (int i = 0; i < bound->spec->tensor_count; i++)
        if (has_elements(bound, i) &&
            tensors_overlap(bound->workspace, &extent, bound->tensors[i], &bound->extents[i]))
            return REFUSE("\"workspace\" overlaps \"%s\": want separate memory",
                          bound->spec->operands[i].name);
    return KILN_OK;
}

uint64_t call_scalar_bits(const call *bound, int index, kiln_dtype real) {
    union {
        uint64_t bits;
        float f32;
        double f64;
    } scalar = {0};
    const operand *which = &bound->spec->operands[index];
    if (which->passed_as) real = which->passed_as;
    if (scalar_is_whole(which, bound->dtype))
        scalar.bits = (uint64_t)truncate_to_integer(bound->scalars[index]);
    else if (real == KILN_F32)
        scalar.f32 = (float)bound->scalars[index];
    else if (real == KILN_F64)
        scalar.f64 = bound->scalars[index];
    else
        element_store(real, &scalar, bound->scalars[index]);
    return scalar.bits;
}

kiln_status call_broadcast(const call *bound, int first, int end, kiln_tensor *shape) {
    for (int i = first; i < end; i++)
        if (bound->tensors[i] && spec_broadcasts(bound->spec, i) &&
            !shape_broadcast(shape, bound->tensors[i]))
            return REFUSE("\"%s\": got shape %s, want one that broadcasts with %s",
                          bound->spec->operands[i].name, tensor_shape_text(bound->tensors[i]).text,
                          tensor_shape_text(shape).text);
    return KILN_OK;
}

kiln_status call_check_broadcast(const call *bound, int index, const kiln_tensor *shape) {
    const kiln_tensor *got = bound->tensors[index];
    kiln_tensor widened = *shape;
    if (!got || !spec_broadcasts(bound->spec, index) ||
        (shape_broadcast(&widened, got) && tensor_same_shape(&widened, shape)))
        return KILN_OK;
    return REFUSE("\"%s\": got shape %s, want one that broadcasts to %s",
                  bound->spec->operands[index].name, tensor_shape_text(got).text,
                  tensor_shape_text(shape).text);
}

kiln_status call_check_size(const kiln_tensor *shape) {
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++) count *= (double)max_i64(shape->shape[axis], 1);
    if (count <= (double)TENSOR_LIMIT) return KILN_OK;
    return REFUSE("the inputs broadcast to %s, past the limit of 2^56 elements",
                  tensor_shape_text(shape).text);
}

double call_bytes(const call *bound) {
    double total = 0;
    for (int i = 0; i < bound->spec->tensor_count; i++) {
        if (!has_elements(bound, i)) continue;
        const kiln_tensor *tensor = bound->tensors[i];
        double bytes = dtype_size(tensor->dtype);
        for (int axis = 0; axis < tensor->rank; axis++)
            if (tensor->strides[axis] != 0) bytes *= (double)tensor->shape[axis];
        total += bytes;
    }
    return total;
}
