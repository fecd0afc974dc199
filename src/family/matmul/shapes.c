/* The rules for the shapes of a call's tensors. */
#include "family/matmul/fusion.h"
#include "family/matmul/routing.h"

static kiln_status named(const call *bound, int index, kiln_status status) {
    if (status != KILN_OK) error_prefix("\"%s\": ", bound->spec->operands[index].name);
    return status;
}

typedef struct factor_rule {
    int least_rank, most_rank;
    const char *text;
} factor_rule;

static const factor_rule *factor_rules(const matmul_settings *settings) {
    static const factor_rule matmul[] = {{2, KILN_MAX_RANK, "[..., m, k]"},
                                         {2, KILN_MAX_RANK, "[..., k, n]"}};
    static const factor_rule linear[][FACTORS] = {
        [NOT_ROUTED] = {{1, KILN_MAX_RANK, "[..., k]"}, {2, 2, "[n, k]"}},
        [BY_STARTS] = {{2, 2, "[rows, k]"}, {3, 3, "[groups, n, k]"}},
        [BY_IDS] = {{2, KILN_MAX_RANK, "[tokens, 1 or top, k]"}, {3, 3, "[experts, n, k]"}},
    };
    return settings->linear ? linear[settings->routing] : matmul;
}

static kiln_status logical_factor(const call *bound, int index, kiln_tensor *shape) {
    const matmul_settings *settings = matmul_of(bound->spec);
    const factor_rule *rule = &factor_rules(settings)[index];
    TRY(tiling_logical(&settings->tilings[index], bound->tensors[index], shape));
    if (shape->rank < rule->least_rank || shape->rank > rule->most_rank)
        return FAIL(KILN_ERROR_ARGUMENT, "got shape %s, want %s", tensor_shape_text(shape).text,
                    rule->text);
    shape->shape[shape->rank - 1] *= codes_a_byte(&settings->quantized[index]);
    if (index == A || !settings->gated || shape->shape[shape->rank - 2] % 2 == 0) return KILN_OK;
    return FAIL(KILN_ERROR_ARGUMENT,
                "got shape %s, want an even count of rows: the gate's, and as many more",
                tensor_shape_text(shape).text);
}

kiln_status matmul_shapes_of(const call *bound, matmul_shapes *shapes) {
    const matmul_settings *settings = matmul_of(bound->spec);
    const bool linear = settings->linear;
    const quantization *quantized = settings->quantized;
    kiln_tensor *a = &shapes->a, *b = &shapes->b, *out = &shapes->out;
    TRY(named(bound, A, logical_factor(bound, A, a)));
    TRY(named(bound, B, logical_factor(bound, B, b)));
    shapes->k = a->shape[a->rank - 1];
    shapes->n = b->shape[b->rank - (linear ? 2 : 1)];
    shapes->groups = settings->routing ? b->shape[0] : 1;
    kiln_tensor batch = *b;
    batch.rank = linear ? 0 : b->rank - 2;
    *out = *a;
    out->rank -= linear ? 1 : 2;
    const bool same_k = b->shape[b->rank - (linear ? 1 : 2)] == shapes->k;
    if (!same_k || !shape_broadcast(out, &batch))
        return FAIL(KILN_ERROR_ARGUMENT, "\"%s\" is %s and \"%s\" is %s: want %s",
                    bound->spec->operands[A].name, tensor_shape_text(a).text,
                    bound->spec->operands[B].name, tensor_shape_text(b).text,
                    same_k ? "batch axes that broadcast"
                    : codes_a_byte(&quantized[A]) * codes_a_byte(&quantized[B]) > 1
                        ? "the same k, where each stored byte counts as two 4-bit codes"
                        : "the same k");
    if (settings->routing) TRY(routing_rows(bound, shapes->groups, out));
    if (!linear) out->shape[out->rank++] = a->shape[a->rank - 2];
    out->shape[out->rank++] = shapes->n >> settings->gated;
    return KILN_OK;
}

/* A bias has a column for each of the weight's rows, and in a routed op a row for each group. */
static kiln_tensor bias_shape(const call *bound, const matmul_shapes *logical) {
    kiln_tensor shape = logical->out;
    if (matmul_of(bound->spec)->routing)
        shape = (kiln_tensor){.rank = 2, .shape = {logical->groups}};
    shape.shape[shape.rank - 1] = logical->n;
    return shape;
}

kiln_status matmul_infer(const call *bound, kiln_tensor *shapes) {
    const int out = bound->spec->input_count, bias = bias_index(bound->spec);
    matmul_shapes logical;
    TRY(matmul_shapes_of(bound, &logical));
    const matmul_settings *settings = matmul_of(bound->spec);
    const kiln_tensor of_bias = bias_shape(bound, &logical);
    for (int i = bias; i < settings->first_companion; i++)
        TRY(call_check_broadcast(bound, i,
                                 i == bias && settings->linear ? &of_bias : &logical.out));
    TRY(quantization_check(bound, &settings->quantized[A], &logical.a));
    TRY(quantization_check(bound, &settings->quantized[B], &logical.b));
    TRY(fusion_infer(bound, &logical, shapes));
    return named(bound, out, tiling_physical(&settings->tilings[out], &logical.out, &shapes[out]));
}
