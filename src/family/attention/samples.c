#include "family/attention/attention.h"

#include <math.h>

typedef struct attention_sample {
    int64_t queries, keys, d;
    int64_t dv, batch, kv_heads, group; /* 0: as d; 1; 1; 1 */
    bool lengths, lse, by_length;       /* the last: stored [batch, length, heads, d] */
    int mask;                           /* its rank */
    bool wide_mask, special;
    int offset;                         /* elements before each tensor's first */
    double scale, masked_below, window; /* 0: not given */
    int64_t page_size;                  /* 0: 16 */
    /* For a ragged call, whose `queries` are then those of all its sequences: batch + 1 starts. */
    const double *starts;
} attention_sample;

static void give_scalar(const spec *op, workload *sample, int which, double value) {
    if (value == 0) return;
    sample->scalars[op->tensor_count + which] = value;
    sample->given |= operand_bit(op->tensor_count + which);
}

/* From extents along the four attention_axis, of which the tensor has its own last `rank`. */
static kiln_tensor *give_shape(const spec *op, workload *sample, int index, int rank,
                               const int64_t *extents) {
    int64_t shape[AXIS_END];
    int own = 0;
    for (attention_axis axis = AXIS_BATCH; axis < AXIS_END; axis++) {
        const int from_end = attention_axes(op, index)[axis];
        if (from_end == 0 || from_end > rank) continue;
        shape[AXIS_END - from_end] = extents[axis];
        own++;
    }
    return workload_shape(sample, op, index, own, shape + AXIS_END - own);
}

/* `by_length` swaps the heads and the rows in memory. */
static void give_tensor(const spec *op, workload *sample, int index, const int64_t *extents,
                        const attention_sample *sizes) {
    kiln_tensor *tensor = give_shape(op, sample, index, AXIS_END, extents);
    const int last = tensor->rank - 1;
    if (sizes->by_length) {
        tensor->strides[last - 2] = tensor->shape[last];
        tensor->strides[last - 1] = tensor->shape[last] * tensor->shape[last - 2];
    }
    workload_misalign(tensor, sizes->offset);
}

static void give_values(workload *sample, int index, const double *values, int64_t count) {
    sample->values[index] = values;
    sample->value_counts[index] = (int)count;
}

/* K and V, and what says where each sequence's keys lie. */
static void give_keys(const spec *op, workload *sample, const attention_sample *sizes) {
    const attention_settings *settings = attention_of(op);
    int64_t extents[] = {sizes->batch, sizes->kv_heads, sizes->keys, sizes->d};
    if (settings->kv_starts) {
        extents[AXIS_ROW] *= sizes->batch;
        workload_shape(sample, op, settings->kv_starts, 1, (int64_t[]){sizes->batch + 1});
    } else if (settings->page_table) {
        extents[AXIS_ROW] = sizes->page_size ? sizes->page_size : 16;
        const int64_t table[] = {sizes->batch, divide_up(sizes->keys, extents[AXIS_ROW])};
        extents[AXIS_BATCH] = table[0] * table[1];
        workload_shape(sample, op, settings->page_table, 2, table);
    }
    give_tensor(op, sample, K, extents, sizes);
    extents[AXIS_COLUMN] = sizes->dv;
    give_tensor(op, sample, V, extents, sizes);
}

/* A score's first input is whole, as a bias is, and the others have one value a head. */
static void give_inputs(const spec *op, workload *sample, const attention_sample *sizes,
                        const int64_t *scores) {
    const attention_settings *settings = attention_of(op);
    if (sizes->mask)
        give_shape(op, sample, MASK, sizes->mask, scores)->dtype =
            sizes->wide_mask ? KILN_U32 : KILN_U8;
    for (int i = FIRST_EXTRA; i < settings->extra_end; i++)
        give_shape(op, sample, i, 3,
                   i == FIRST_EXTRA ? scores : (int64_t[]){1, scores[AXIS_HEAD], 1, 1});
    if (settings->sinks) workload_shape(sample, op, settings->sinks, 1, &scores[AXIS_HEAD]);
    const int64_t scales[] = {sizes->batch, sizes->kv_heads};
    for (int i = Q, rank = 0; i <= V; i++, rank++)
        if (settings->scales[i])
            workload_shape(sample, op, settings->scales[i], 2 - rank, scales + rank);
}

static void offer(sampler *from, attention_sample sizes) {
    const spec *op = from->spec;
    const attention_settings *settings = attention_of(op);
    sizes.batch = max_i64(sizes.batch, 1);
    sizes.kv_heads = max_i64(sizes.kv_heads, 1);
    if (!sizes.dv) sizes.dv = sizes.d;
    const int64_t heads = sizes.kv_heads * max_i64(sizes.group, 1);
    const int64_t rows =
        settings->q_starts && !sizes.starts ? sizes.batch * sizes.queries : sizes.queries;
    workload sample;
    sample_start(from, &sample);
    for (int i = op->tensor_count; i <= op->tensor_count + WINDOW; i++) {
        sample.scalars[i] = op->operands[i].default_value;
        sample.given &= ~operand_bit(i);
    }
    give_tensor(op, &sample, Q, (int64_t[]){sizes.batch, heads, rows, sizes.d}, &sizes);
    give_tensor(op, &sample, op->input_count + OUT, (int64_t[]){sizes.batch, heads, rows, sizes.dv},
                &sizes);
    give_keys(op, &sample, &sizes);
    give_inputs(op, &sample, &sizes, (int64_t[]){sizes.batch, heads, rows, sizes.keys});
    if (settings->q_starts) {
        workload_shape(&sample, op, settings->q_starts, 1, (int64_t[]){sizes.batch + 1});
        give_values(&sample, settings->q_starts, sizes.starts, sizes.batch + 1);
    }
    const double keys = (double)sizes.keys, lengths[] = {floor(keys / 3), keys, 1, 0, keys + 5, -2};
    const double full[] = {keys};
    if (sizes.lengths || settings->page_table) {
        workload_shape(&sample, op, LENGTHS, 1, &sizes.batch);
        give_values(&sample, LENGTHS, sizes.lengths ? lengths : full,
                    sizes.lengths ? COUNT_OF(lengths) : 1);
    }
    if (sizes.lse) sample.inferred |= operand_bit(op->input_count + LSE);
    give_scalar(op, &sample, SCALE, sizes.scale);
    give_scalar(op, &sample, MASKED_BELOW, sizes.masked_below);
    if (settings->causal) give_scalar(op, &sample, WINDOW, sizes.window);
    sample.special = sizes.special;
    sample_offer(from, &sample);
}

#define SIZES(many, among, width) .queries = (many), .keys = (among), .d = (width)

void attention_typical(sampler *from) {
    offer(from, (attention_sample){SIZES(4096, 4096, 128), .batch = 4, .kv_heads = 16});
}

/* Servers pass no masks. A ragged call of many queries brings the kernel for few along. */
static void offer_usual_batches(sampler *from) {
    static const int64_t heads[] = {64, 96, 128, WIDEST_HEAD};
    for (size_t i = 0; i < COUNT_OF(heads); i++) {
        offer(from, (attention_sample){SIZES(4096, 4096, heads[i]), .batch = 2, .kv_heads = 32,
                                       .group = 4});
        offer(from, (attention_sample){SIZES(1, 4096, heads[i]), .group = 4});
    }
    offer(from,
          (attention_sample){SIZES(1, 4096, WIDEST_LATENT), .dv = WIDEST_LATENT_V, .group = 16});
}

void attention_usual(sampler *from) {
    if (attention_is_scheduled(from->spec)) {
        offer_usual_batches(from);
        return;
    }
    static const int64_t lengths[] = {77, 90, 128, 512};
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        offer(from, (attention_sample){SIZES(lengths[i], lengths[i], 64), .kv_heads = 1024});
    offer(from, (attention_sample){SIZES(77, 77, 64), .kv_heads = 128});
    /* A bias of under one step has tiles of its own. */
    const bool biased = attention_of(from->spec)->extra_end > FIRST_EXTRA;
    for (int64_t d = 32; d <= 64 && biased; d *= 2)
        for (int64_t heads = 128; heads <= 512; heads *= 4)
            offer(from, (attention_sample){SIZES(49, 49, d), .kv_heads = heads});
    for (int64_t d = 32; d <= 128; d *= 2)
        for (int mask = 0; mask < 3; mask += 2)
            offer(from, (attention_sample){SIZES(64, 64, d), .kv_heads = 128, .mask = mask});
    for (int64_t d = 64; d <= 128; d *= 2)
        for (int64_t length = 64; length <= 128; length *= 2)
            offer(from, (attention_sample){SIZES(length, length, d), .kv_heads = 8});
    for (int64_t d = 64; d <= 128; d *= 2) {
        for (int mask = 0; mask < 2; mask++) {
            offer(from, (attention_sample){SIZES(1, 128, d), .group = 4, .mask = mask});
            offer(from, (attention_sample){SIZES(1, 192, d), .group = 4, .mask = mask});
            offer(from,
                  (attention_sample){SIZES(1, 128, d), .group = 4, .mask = mask, .lengths = true});
        }
    }
    offer(from, (attention_sample){SIZES(4096, 4096, 2 * WIDEST_HEAD), .kv_heads = 1});
    static const int64_t heads[] = {32, 64, 80, 96, 128, WIDEST_HEAD};
    for (size_t i = 0; i < COUNT_OF(heads); i++) {
        const int64_t d = heads[i];
        for (int mask = 0; mask < 3; mask++) {
            offer(from, (attention_sample){SIZES(4096, 4096, d), .kv_heads = 128, .mask = mask});
            if (mask < 2)
                offer(from, (attention_sample){SIZES(1, 4096, d), .group = 4, .mask = mask});
        }
    }
}

#define STARTS(...)                                                                                \
    .starts = (const double[]){__VA_ARGS__}, .batch = COUNT_OF(((double[]){__VA_ARGS__})) - 1

static void offer_awkward_batches(sampler *from) {
    const attention_sample samples[] = {
        {SIZES(0, 5, 16), STARTS(0, 0)},
        {SIZES(3, 0, 16), STARTS(0, 3), .lse = true},
        {SIZES(1, 1, 16), STARTS(0, 0, 0, 0, 1), .kv_heads = 7, .group = 3},
        {SIZES(1, 1100, 64), .batch = 4, .kv_heads = 2, .group = 4, .lengths = true, .lse = true,
         .by_length = true},
        {SIZES(2, 130, 48), .batch = 6, .group = 3, .lengths = true, .page_size = 1, .window = 40},
        {SIZES(75, 257, 64), STARTS(2, 3, 69, 69, 72), .group = 2, .lengths = true, .lse = true,
         .page_size = 7, .window = 70},
        {SIZES(40, 1030, 64), STARTS(0, 39, 40), .page_size = 256, .lse = true},
        {SIZES(140, 129, 128), STARTS(0, 1, 131), .lse = true, .masked_below = 5},
        {SIZES(17, 33, 13), STARTS(0, 16, 17), .dv = 7, .group = 3, .mask = 4, .lse = true},
        {SIZES(90, 139, 64), STARTS(0, 35, 89, 90), .mask = 4, .lengths = true},
        {SIZES(50, 40, 64), STARTS(0, 45, 5, 50), .lse = true},
        {SIZES(50, 40, 64), STARTS(0, 10, 51)},
        {SIZES(70, 40, 16), STARTS(0, 5, 70), .special = true, .lse = true, .page_size = 4},
        {SIZES(3, 140, WIDEST_LATENT), STARTS(0, 1, 3), .dv = WIDEST_LATENT_V, .group = 3,
         .lengths = true, .lse = true},
    };
    for (size_t i = 0; i < COUNT_OF(samples); i++) offer(from, samples[i]);
}

void attention_awkward(sampler *from) {
    if (attention_is_scheduled(from->spec)) {
        offer_awkward_batches(from);
        return;
    }
    static const attention_sample samples[] = {
        {SIZES(0, 5, 8)},
        {SIZES(3, 0, 8), .lse = true},
        {SIZES(2, 3, 0), .dv = 5},
        {SIZES(1, 1, 8), .lse = true},
        {SIZES(1, 100, 64)},
        {SIZES(1, 1100, 128), .kv_heads = 2, .group = 4, .lse = true, .by_length = true},
        {SIZES(2, 530, 48), .batch = 6, .group = 3, .lengths = true, .lse = true},
        {SIZES(3, 65, 64), .group = 8, .mask = 1, .window = 40},
        {SIZES(17, 33, 13), .dv = 7, .batch = 2, .group = 3, .mask = 4, .lse = true},
        {SIZES(20, 31, 64), .offset = 1, .lengths = true},
        {SIZES(127, 129, 128), .lse = true, .masked_below = 5},
        {SIZES(129, 127, 80), .by_length = true, .kv_heads = 2},
        {SIZES(33, 257, 64), .dv = 128, .group = 4, .window = 70, .lse = true},
        {SIZES(65, 63, 256), .lse = true},
        {SIZES(40, 70, 88), .dv = 72},
        {SIZES(193, 144, 48), .mask = 2, .lse = true},
        {SIZES(70, 139, 36), .dv = 40, .batch = 2, .mask = 1},
        {SIZES(70, 139, 32), .batch = 2, .mask = 1, .lengths = true},
        {SIZES(40, 140, 64), .batch = 3, .mask = 4, .wide_mask = true, .lengths = true},
        {SIZES(70, 150, 8), .batch = 6, .lengths = true, .lse = true, .window = 3},
        {SIZES(40, 1030, 64), .scale = -0.25, .lse = true},
        {SIZES(70, 130, 64), .scale = 1e9, .lse = true},
        {SIZES(70, 20, 8), .special = true, .mask = 2, .lse = true},
        {SIZES(5, 20, 8), .special = true, .kv_heads = 4, .lse = true},
        {SIZES(3, 70, 264), .dv = 264, .group = 2, .lse = true},
    };
    for (size_t i = 0; i < COUNT_OF(samples); i++) offer(from, samples[i]);
}
