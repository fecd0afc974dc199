#include "plan/step.h"

#include "plan/indexing.h"
#include "plan/planner.h"

enum { STEP_ALIGNMENT = 16 };

static size_t round_up(size_t bytes, size_t multiple) {
    return (bytes + multiple - 1) & ~(multiple - 1);
}

static step *last_step(plan *made) { return &made->steps[made->step_count - 1]; }

/* True when something does not fit. The first such thing is the one to report. */
static bool overflows(plan *made, bool full, const char *what) {
    if (full && !made->overflow) made->overflow = what;
    return made->overflow;
}

step *plan_add_step(plan *made, const strategy *kernel, const call *bound, int64_t blocks,
                    int threads) {
    if (overflows(made, made->step_count == MAX_STEPS, "steps")) return last_step(made);
    step *added = &made->steps[made->step_count++];
    memset(added, 0, sizeof *added);
    added->kernel.strategy = kernel;
    added->kernel.arch = made->arch;
    added->kernel.dtype = (uint8_t)made->dtype;
    added->kernel.real = added->kernel.accumulator = (uint8_t)made->real;
    for (int i = 0; i < bound->spec->tensor_count; i++)
        if (bound->tensors[i])
            added->kernel.dtypes[i] = (uint8_t)bound->tensors[i]->dtype;
        else
            step_ignore_dtype(made, bound, i);
    added->blocks = (uint32_t)blocks;
    added->threads = (uint32_t)threads;
    added->cluster = 1;
    added->grid_yz = added->block_yz = added->cluster_yz = (extents_yz){1, 1};
    added->first_byte = (uint32_t)round_up(made->parameter_bytes, STEP_ALIGNMENT);
    return added;
}

address plan_add_scratch(plan *made, size_t bytes) {
    const size_t offset = round_up(made->scratch_bytes, ADDRESS_GRAIN);
    made->scratch_bytes = offset + bytes;
    return (address){SOURCE_SCRATCH, (int64_t)offset};
}

address plan_add_zeroed_scratch(plan *made, size_t bytes) {
    const address added = plan_add_scratch(made, bytes);
    made->zeroed_bytes = made->scratch_bytes;
    return added;
}

bool needs_wide_index(const call *bound, int64_t count) {
    /* The last block's idle threads count past the end. */
    const int64_t limit = INT32_MAX - (1 << 24);
    for (int i = 0; i < bound->spec->tensor_count; i++)
        if (bound->tensors[i] &&
            bound->extents[i].high - bound->extents[i].low > limit * call_element_size(bound, i))
            return true;
    return count > limit;
}

/* Granlund and Montgomery's round-up method: n / d is (high(n * magic) + n) >> shift. */
Divisor make_divisor(int64_t divisor, bool wide) {
    __extension__ typedef unsigned __int128 u128;
    const uint64_t d = (uint64_t)divisor;
    const int shift = d > 1 ? 64 - __builtin_clzll(d - 1) : 0;
    const uint64_t excess = ((uint64_t)1 << shift) - d;
    const uint64_t magic = 1 + (wide ? (uint64_t)(((u128)excess << 64) / d) : (excess << 32) / d);
    return (Divisor){divisor, magic, shift};
}

void step_add_constants(plan *made, const char *names, const void *values, size_t count) {
    variant *kernel = step_kernel(made);
    int list = 0;
    while (list < MAX_CONSTANT_LISTS && kernel->constant_names[list]) list++;
    if (overflows(made,
                  list == MAX_CONSTANT_LISTS || kernel->constant_count + count > MAX_CONSTANTS,
                  "constants"))
        return;
    kernel->constant_names[list] = names;
    memcpy(kernel->constants + kernel->constant_count, values, count * sizeof(int32_t));
    kernel->constant_count += (uint8_t)count;
}

void step_use_shared(plan *made, int bytes) {
    last_step(made)->shared_bytes = step_kernel(made)->shared_bytes = (uint32_t)bytes;
}

void step_use_wgmma(plan *made, wgmma_shape shape) {
    wgmma_shape *shapes = step_kernel(made)->wgmma;
    int count = 0;
    while (count < MAX_WGMMA_SHAPES && shapes[count].used) count++;
    if (overflows(made, count == MAX_WGMMA_SHAPES, "forms of wgmma")) return;
    shapes[count] = shape;
    shapes[count].used = true;
}

void step_ignore_dtype(plan *made, const call *bound, int tensor) {
    step_kernel(made)->dtypes[tensor] =
        (uint8_t)operand_dtype(&bound->spec->operands[tensor], bound->dtype);
}

/* The one writer of parameters. It lays parts out as a C++ compiler does: each at a multiple of its
 * alignment, with the whole padded to the alignment of the first, which is the strictest. */
static void *add_part(plan *made, parameter_part part, size_t count, size_t element_bytes,
                      size_t alignment) {
    const step *last = last_step(made);
    variant *kernel = step_kernel(made);
    int index = 0;
    size_t end = 0;
    for (; index < MAX_PARTS && kernel->parts[index].type; index++) {
        const parameter_part *before = &kernel->parts[index];
        end = before->offset + (size_t)before->count * before->element_bytes;
    }
    if (index == 0) made->parameter_alignment = (uint32_t)alignment;
    const size_t offset = round_up(end, alignment);
    const size_t bytes = round_up(offset + count * element_bytes, made->parameter_alignment);
    if (overflows(made,
                  index == MAX_PARTS || bytes > MAX_STEP_BYTES ||
                      last->first_byte + bytes > MAX_PLAN_BYTES,
                  "parameters"))
        return NULL;
    part.count = (uint16_t)count;
    part.element_bytes = (uint16_t)element_bytes;
    part.offset = (uint32_t)offset;
    kernel->parts[index] = part;
    kernel->parameter_bytes = (uint32_t)bytes;
    made->parameter_bytes = last->first_byte + (uint32_t)bytes;
    char *parameters = made->parameters + last->first_byte;
    memset(parameters + end, 0, bytes - end);
    return parameters + offset;
}

size_t step_offset_of(plan *made, const void *field) {
    return (size_t)((const char *)field - made->parameters) - last_step(made)->first_byte;
}

size_t step_add_struct(plan *made, const char *type, const void *fields, size_t bytes,
                       size_t alignment) {
    void *place = add_part(made, (parameter_part){.type = type}, 1, bytes, alignment);
    return place ? step_offset_of(made, memcpy(place, fields, bytes)) : 0;
}

void *step_add_array(plan *made, const char *type, const char *name, int count,
                     size_t element_bytes) {
    return add_part(made, (parameter_part){.type = type, .name = name}, (size_t)count,
                    element_bytes, sizeof(int64_t));
}

void step_bind(plan *made, size_t offset, address value) {
    if (overflows(made, made->binding_count == MAX_BINDINGS, "addresses")) return;
    made->bindings[made->binding_count++] =
        (binding){.at = last_step(made)->first_byte + (uint32_t)offset,
                  .source = (uint8_t)value.source,
                  .offset = value.offset};
}

void step_set_tensor_map(plan *made, size_t offset, const tensor_map *map) {
    if (overflows(made, made->map_count == MAX_TENSOR_MAPS, "tensor maps")) return;
    const uint32_t at = last_step(made)->first_byte + (uint32_t)offset;
    made->maps[made->map_count++] =
        (binding){.at = at, .source = (uint8_t)map->data.source, .offset = map->data.offset};
    memcpy(made->parameters + at, map, sizeof *map);
}

static void write_table(plan *made, const call *bound, int input, uint64_t *table) {
    const kiln_tensor *tensor = bound->tensors[input];
    const int count = bound->spec->program.variables[input].subscripts.listed;
    step_bind(made, step_offset_of(made, table + TABLE_DATA), call_address(bound, input));
    table[TABLE_LOW] = (uint64_t)(bound->extents[input].low / dtype_size(tensor->dtype));
    table[TABLE_HIGH] = (uint64_t)(bound->extents[input].high / dtype_size(tensor->dtype));
    for (int i = 0; i < count; i++) {
        const int axis = indexing_table_axis(bound, input, i);
        table[TABLE_EXTENTS + i] = (uint64_t)tensor->shape[axis];
        table[TABLE_EXTENTS + count + i] =
            tensor->shape[axis] > 1 ? (uint64_t)tensor->strides[axis] : 1;
    }
}

/* The arguments that spec/indexing.h lays out. */
static void write_indexing(plan *made, const call *bound, const address *origins,
                           uint64_t *arguments) {
    const spec *op = bound->spec;
    const expr_program *program = &op->program;
    for (int i = 0; i < program->extent_count; i++)
        arguments[op->operand_count + i] = (uint64_t)bound->shapes.extents[i];
    for (int i = 0; i < op->indexing.index_count; i++) {
        uint64_t *const own = arguments + op->indexing.index_argument[i];
        if (!program->fixed_rank)
            *own = (uint64_t)origins[op->tensor_count + i].offset;
        else if (i >= program->coordinate_count || program->coordinate_axes[i] == ALL_AXES)
            for (int axis = 0; axis < program->rank; axis++)
                own[axis] = (uint64_t)indexing_stride(bound, i, axis);
    }
    for (int i = 0; i < op->input_count; i++)
        if (program->variables[i].subscripted)
            write_table(made, bound, i, arguments + op->indexing.table_argument[i]);
}

void step_add_arguments(plan *made, const call *bound, const address *tensors) {
    const spec *op = bound->spec;
    uint64_t *arguments = step_add_array(made, "Argument", "arguments", op->indexing.argument_count,
                                         sizeof *arguments);
    if (arguments && op->indexing.argument_count > op->operand_count)
        write_indexing(made, bound, tensors, arguments);
    for (int i = 0; arguments && i < op->operand_count; i++) {
        if (planner_reads_scalar(op, i))
            arguments[i] = call_scalar_bits(bound, i, made->real);
        else
            step_bind(made, step_offset_of(made, arguments + i),
                      i < op->tensor_count ? tensors[i] : (address){i, 0});
    }
}

void step_add_fault_record(plan *made) {
    const size_t at = STEP_PARAMS(made, FaultParams, 0);
    step_bind(made, at + offsetof(FaultParams, fault_record), (address){SOURCE_FAULT_RECORD, 0});
    step_bind(made, at + offsetof(FaultParams, fault_tag), (address){SOURCE_FAULT_TAG, 0});
}
