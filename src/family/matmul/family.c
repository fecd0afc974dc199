#include "family/matmul/conv.h"
#include "family/matmul/fusion.h"

static const family quantized_family;

static kiln_status read_quantized(spec_reader *reader, matmul_settings *settings) {
    spec *op = reader->spec;
    const char *const names[] = {op->operands[A].name, op->operands[B].name, NULL};
    const cJSON *node = json_get(reader->root, "quantized");
    TRY(json_object(reader->source, node, names));
    settings->first_companion = op->input_count;
    for (int side = A; side <= B; side++) {
        const cJSON *entry = json_get(node, names[side]);
        quantization *read = &settings->quantized[side];
        TRY(quantization_read(reader, entry, side, side == B && !settings->linear, read));
        if (codes_a_byte(read) > 1 && !settings->linear)
            return JSON_FAIL(reader->source, json_get(entry, "format"),
                             "matmul takes f8_e4m3, f8_e5m2 or i8; for %s, use linear",
                             format_table[read->format].name);
    }
    if (settings->routing == BY_IDS && settings->quantized[A].block_rows > 1)
        return JSON_FAIL(reader->source, json_get(json_get(node, "x"), "block"),
                         "moe_linear takes x a row at a time, so a block has 1 row, or 0 for all");
    settings->first_fused = op->input_count;
    if (!has_quantized_factor(op)) return KILN_OK;
    op->form = &quantized_family.planner.form;
    return spec_read_usual_dtype(reader);
}

static kiln_status read_operands(spec_reader *reader, matmul_settings *settings) {
    spec *op = reader->spec;
    const bool linear = settings->linear;
    TRY(spec_add_operand(op, (operand){.name = linear ? "x" : "a", .unnamed = true}));
    TRY(spec_add_operand(op, (operand){.name = linear ? "weight" : "b", .unnamed = true}));
    if (settings->routing) TRY(routing_add_operand(op, settings->routing));
    if (linear)
        TRY(spec_add_operand(op, (operand){.name = "bias", .unnamed = true, .optional = true}));
    TRY(json_array(reader->source, json_get(reader->root, "inputs"), MAX_EPILOGUE_INPUTS));
    TRY(spec_read_inputs(reader));
    TRY(json_bool(reader->source, json_get(reader->root, "constant_weight"),
                  &op->operands[B].constant));
    TRY(read_quantized(reader, settings));
    TRY(fusion_read_inputs(reader, settings));
    kiln_dtype dtype = KILN_NO_DTYPE;
    TRY(json_dtype(reader->source, json_get(reader->root, "out_dtype"),
                   FLOATING_DTYPES | FP8_DTYPES, &dtype));
    const operand out = {.name = "out",
                         .role = KILN_ROLE_OUTPUT,
                         .keeps_format = settings->conv,
                         .dtypes = dtype ? KILN_DTYPE_BIT(dtype) : 0};
    TRY(json_locate(reader->source, reader->root, spec_add_operand(op, out)));
    TRY(json_locate(reader->source, reader->root, fusion_add_rest(op)));
    return spec_read_scalars(reader);
}

/* Whether the general kernel's parameters hold its layouts and arguments. */
static bool epilogue_fits(const spec *op) {
    const int matrices = spec_strided_count(op);
    const int fused = op->tensor_count - 1 - matmul_of(op)->first_fused;
    const size_t bytes = sizeof(MatmulParams) + sizeof(FinishParams) +
                         (fused ? sizeof(RotaryParams) + sizeof(FaultParams) : 0) +
                         (size_t)matrices * sizeof(MatrixLayout) +
                         (size_t)(matrices + 2) * KILN_MAX_RANK * sizeof(Mode) +
                         (size_t)op->indexing.argument_count * sizeof(int64_t);
    return matrices - fused <= MAX_MATRICES - MAX_FUSED_TENSORS && bytes <= MAX_STEP_BYTES;
}

static kiln_status add_product_name(spec_reader *reader, const char *name, expr_node leaf) {
    leaf.types = expr_always(EXPR_REAL);
    if (spec_find_operand(reader->spec, name) < 0)
        return expr_add_leaf(&reader->spec->program, name, leaf);
    return JSON_FAIL(reader->source, reader->root, "\"%s\" cannot be an operand: it is the product",
                     name);
}

/* The output's own variable is "acc", and node 0. */
static kiln_status read_epilogue(spec_reader *reader) {
    static const cJSON swiglu = {.type = cJSON_String, .valuestring = "silu(gate) * acc"};
    spec *op = reader->spec;
    const matmul_settings *settings = matmul_of(op);
    const cJSON *epilogue = json_get(reader->root, "epilogue");
    int *root = &op->operands[op->input_count].expression;
    *root = 0;
    TRY(add_product_name(reader, "acc",
                         (expr_node){.kind = NODE_VARIABLE, .variable = op->input_count}));
    if (settings->gated)
        TRY(add_product_name(reader, "gate", (expr_node){.kind = NODE_GIVEN, .inexact = true}));
    op->program.has_space = true;
    TRY(spec_read_names(reader));
    if (epilogue || settings->gated)
        TRY(spec_read_expression(reader, epilogue ? epilogue : &swiglu, root));
    TRY(spec_finish_indexing(reader));
    if (epilogue_fits(op)) return KILN_OK;
    return JSON_FAIL(
        reader->source, epilogue ? epilogue : reader->root,
        "the epilogue has too many inputs and subscripts: each index() and each \"...\" "
        "counts towards the limit of %d inputs%s",
        MAX_EPILOGUE_INPUTS - (settings->routing != NOT_ROUTED),
        has_quantized_factor(op) ? ", as does each scale, zero point and offset" : "");
}

static kiln_status read_tilings(const spec_reader *reader, matmul_settings *settings) {
    const spec *op = reader->spec;
    const int tiled[] = {A, B, op->input_count};
    const char *const names[] = {op->operands[A].name, op->operands[B].name, "out", NULL};
    const cJSON *node = json_get(reader->root, "tiled");
    TRY(json_object(reader->source, node, names));
    for (size_t i = 0; i < COUNT_OF(tiled); i++) {
        const cJSON *entry = json_get(node, names[i]);
        TRY(tiling_read(reader->source, entry, &settings->tilings[tiled[i]]));
        if (settings->tilings[tiled[i]].levels && (settings->routing || settings->gated))
            return JSON_FAIL(reader->source, entry, "a %s product takes no tiled storage",
                             settings->routing ? "routed" : "gated");
    }
    for (int side = A; side <= B; side++)
        if (settings->tilings[side].levels && settings->quantized[side].format)
            return JSON_FAIL(reader->source, json_get(node, names[side]),
                             "\"%s\" is quantised, so it cannot be tiled too", names[side]);
    /* An input is the same view as a tiled output only by accident. */
    for (int i = 0; i < op->input_count && settings->tilings[op->input_count].levels; i++)
        reader->spec->operands[i].may_alias = false;
    return KILN_OK;
}

kiln_status matmul_read(spec_reader *reader) {
    enum { MATMUL, LINEAR, GROUPED, MOE, CONV, CONV_TRANSPOSE };
    static const char *const ops[] = {
        "matmul", "linear", "grouped_linear", "moe_linear", "conv", "conv_transpose", NULL};
    static const char *const precisions[] = {"exact", "tf32", NULL};
    matmul_settings *settings = arena_alloc(&reader->spec->pool, 1, sizeof *settings);
    if (!settings) return KILN_ERROR_MEMORY;
    reader->spec->settings = settings;
    int which = 0, tf32 = 0;
    const cJSON *gated = json_get(reader->root, "gated");
    TRY(json_choice(reader->source, json_get(reader->root, "op"), ops, &which));
    TRY(json_choice(reader->source, json_get(reader->root, "precision"), precisions, &tf32));
    TRY(json_bool(reader->source, gated, &settings->gated));
    settings->linear = which != MATMUL;
    settings->routing = which == GROUPED ? BY_STARTS : which == MOE ? BY_IDS : NOT_ROUTED;
    settings->conv = which >= CONV;
    settings->transposed = which == CONV_TRANSPOSE;
    settings->tf32 = tf32;
    if (settings->gated && !settings->linear)
        return JSON_FAIL(reader->source, gated, "matmul has no gated form; use linear");
    TRY(conv_read(reader, settings));
    TRY(read_operands(reader, settings));
    TRY(read_epilogue(reader));
    return read_tilings(reader, settings);
}

static kiln_status find_space(const call *bound, kiln_tensor *space, uint32_t *row_axes) {
    matmul_shapes logical;
    TRY(matmul_shapes_of(bound, &logical));
    *space = logical.out;
    *row_axes = 0;
    return KILN_OK;
}

/* Of a routed op's weights, only as many count as its rows could use. */
static cost find_cost(const call *bound) {
    const matmul_settings *settings = matmul_of(bound->spec);
    const int64_t outputs = bound->extents[bound->spec->input_count].count;
    matmul_shapes logical;
    cost found = {call_bytes(bound), 0};
    if (matmul_shapes_of(bound, &logical) != KILN_OK || outputs == 0) return found;
    const int64_t rows = outputs / (logical.n >> settings->gated);
    found.flops = 2 * (double)rows * (double)logical.n * (double)logical.k;
    if (settings->rotary) found.bytes -= fusion_idle_bytes(bound, rows);
    const int *companions = settings->quantized[B].tensors;
    const int grouped[] = {B, companions[SCALE], companions[ZERO], companions[OFFSET]};
    for (size_t i = 0; i < COUNT_OF(grouped) && rows < logical.groups; i++) {
        const kiln_tensor *each = bound->tensors[grouped[i]];
        if (grouped[i] && each->rank == 3 && each->shape[0] > 1 && each->strides[0] != 0)
            found.bytes -=
                (double)kiln_tensor_bytes(each) * (1 - (double)rows / (double)logical.groups);
    }
    return found;
}

static bool fill(const call *bound, int index, const kiln_tensor *host, bool special,
                 uint64_t *random) {
    const quantization *of = matmul_of(bound->spec)->quantized;
    if (index == ROUTING && matmul_of(bound->spec)->routing) {
        routing_fill(bound, host, random);
        return true;
    }
    if (matmul_of(bound->spec)->rotary && index == matmul_of(bound->spec)->rotary + SLOTS) {
        fusion_fill_slots(bound, host, special, random);
        return true;
    }
    return !special && (quantization_fill(&of[A], A, index, host, random) ||
                        quantization_fill(&of[B], B, index, host, random));
}

#define QUANTIZED_SCHEMA                                                                           \
    "{'type': 'object', 'propertyNames': {'enum': ['a', 'b', 'x', 'weight']},"                     \
    " 'additionalProperties': " QUANTIZATION_SCHEMA "}"

#define TILED_SCHEMA                                                                               \
    "{'type': 'object', 'propertyNames': {'enum': ['a', 'b', 'x', 'weight', 'out']},"              \
    " 'additionalProperties': {'type': ['array', 'null'], 'items': {'type': 'array',"              \
    " 'minItems': 1, 'items': {'type': 'integer', 'minimum': 1, 'maximum': 1048576}}}}"

const spec_key matmul_keys[] = {
    {.name = "op", .description = "Which product it is, and so which operands it has."},
    {.name = "gated",
     .description = "The first half of the weight's rows gives gate, and the second half acc."},
    {.name = "norm", .description = "How each row of x is normalised before the product."},
    {.name = "qkv",
     .description = "The output is queries, keys and values: it gets the rotary embedding, and "
                    "the last two also go to a paged cache."},
    {.name = "head_norm", .description = "With qkv, how each query and key head is normalised."},
    INPUTS_KEY,
    SCALARS_KEY,
    LET_KEY,
    {.name = "epilogue",
     .description = "An expression of acc and the inputs, applied to the product."},
    {.name = "out_dtype", .description = "The type of out, when it is not the call's."},
    {.name = "tiled",
     .description =
         "For each operand that is stored in tiles, the edges of each level, outermost first.",
     .schema = TILED_SCHEMA},
    {.name = "precision", .description = "Whether f32 may be multiplied as tf32."},
    {.name = "constant_weight",
     .description = "No kernel that may still be running writes the second factor."},
    {.name = "quantized",
     .description = "For each quantised factor, its format and how its scales are laid out.",
     .schema = QUANTIZED_SCHEMA},
    STRIDE_KEY,
    PADDING_KEY,
    DILATION_KEY,
    {.name = "output_padding",
     .description = "What a transposed convolution adds at the end of each axis.",
     .schema = WINDOW_NUMBER_SCHEMA(0)},
    {.name = "groups",
     .description =
         "Into how many runs a convolution's channels fall, each with filters of its own."},
    {0},
};

const family matmul_family = {
    .planner =
        {
            .form = {"matmul", matmul_keys, FLOATING_DTYPES, &matmul_tiles, .read = matmul_read},
            .infer = matmul_infer,
            .find_space = find_space,
            .plan = matmul_plan,
            .samples = {matmul_typical, matmul_usual, matmul_awkward},
            .fallback_tiles = matmul_fallback_tiles,
        },
    .reference = matmul_reference,
    .cost = find_cost,
    .fill = fill,
};

/* What a spec with a quantised factor belongs to once it is read: the same keys, other kernels. */
static const family quantized_family = {
    .planner =
        {
            .form = {"matmul", matmul_keys, FLOATING_DTYPES, &quantized_tiles, .read = matmul_read},
            .infer = matmul_infer,
            .find_space = find_space,
            .plan = quantized_plan,
            .samples = {matmul_typical, matmul_usual, matmul_awkward},
            .fallback_tiles = quantized_fallback_tiles,
        },
    .reference = matmul_reference,
    .cost = find_cost,
    .fill = fill,
};
