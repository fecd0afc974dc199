#include "plan/row_samples.h"

static void offer(sampler *from, row_shaper *shape, row_sample rows) {
    workload sample;
    if (!shape(from, &rows, &sample)) return;
    sample.special = rows.special;
    sample.in_place = rows.in_place;
    const int output = from->spec->input_count;
    if (rows.bend) rows.bend(&sample.tensors[0]);
    if (rows.bend && rows.bend_output && output > 0 && sample.given & operand_bit(output))
        rows.bend(&sample.tensors[output]);
    sample_offer(from, &sample);
}

void row_samples_typical(sampler *from, row_shaper *shape) {
    offer(from, shape, (row_sample){.count = 16384, .length = 4096});
}

void row_samples_usual(sampler *from, row_shaper *shape) {
    static const int64_t lengths[] = {1, 7, 16, 50, 4096, 4097, 32768, 50257, 1 << 20, 1000003};
    static const int64_t counts[] = {1, 2, 16384};
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        offer(from, shape, (row_sample){.count = 64, .length = lengths[i]});
    /* A thread's share of a row takes few values. These lengths reach each of them, in rows that
     * are few or many, and aligned or not. */
    for (int64_t length = 8; length < 1 << 16; length += divide_up(length, 64) * 8)
        for (int kind = 0; kind < 6; kind++)
            offer(from, shape,
                  (row_sample){.count = counts[kind / 2], .length = length + kind % 2});
    offer(from, shape, (row_sample){.count = 4096, .length = 4096});
    for (int64_t count = 256; count <= 1024; count *= 2)
        offer(from, shape, (row_sample){.count = count, .length = 2560});
}

void row_samples_in_lanes(sampler *from, row_shaper *shape) {
    static const int64_t lengths[] = {128, 160, 192, 1024};
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        offer(from, shape, (row_sample){.count = 1 << 16, .length = lengths[i]});
}

static void pad_by_three(kiln_tensor *tensor) {
    if (tensor->rank > 0) bend_pad(tensor, 3);
}

static void transpose(kiln_tensor *tensor) {
    if (tensor->rank > 1) bend_transpose(tensor);
}

void row_samples_awkward(sampler *from, row_shaper *shape) {
    static const row_sample samples[] = {
        {.count = 0, .length = 8},
        {.count = 3, .length = 0},
        {.count = 300, .length = 1},
        {.count = 301, .length = 2},
        {.count = 37, .length = 31},
        {.count = 37, .length = 32},
        {.count = 37, .length = 33},
        {.count = 9, .length = 1023},
        {.count = 5, .length = 1024},
        {.count = 9, .length = 1025},
        {.count = 2, .length = 4104, .in_place = true},
        {.count = 2, .length = 50257},
        {.count = 144, .length = 70},
        {.count = 400, .length = 1, .special = true},
        {.count = 400, .length = 2, .special = true},
        {.count = 400, .length = 3, .special = true},
        {.count = 20, .length = 16, .special = true},
        {.count = 4, .length = 1025, .special = true},
        {.count = 9, .length = 200, .bend = bend_misalign},
        {.count = 9, .length = 200, .bend = bend_misalign, .bend_output = true},
        {.count = 9, .length = 200, .bend = pad_by_three},
        {.count = 40, .length = 72, .bend = transpose, .bend_output = true},
        {.count = 41, .length = 300, .bend = transpose},
        {.count = 9, .length = 96, .bend = bend_reverse},
        {.count = 9, .length = 96, .bend = bend_spread, .bend_output = true},
    };
    for (size_t i = 0; i < COUNT_OF(samples); i++) offer(from, shape, samples[i]);
}

int row_sample_rank(const int *axes, int count) {
    int from_start = 0, from_end = 0;
    for (int i = 0; i < count; i++) {
        if (axes[i] >= from_start) from_start = axes[i] + 1;
        if (-axes[i] > from_end) from_end = -axes[i];
    }
    const int least = from_start + from_end;
    return (int)min_i64(least + (least == count), KILN_MAX_RANK);
}

uint32_t row_sample_space(const spec *op, const axis_list *list, const row_sample *rows,
                          kiln_tensor *shape) {
    shape->rank = (int)max_i64(list->count < 0 ? 2 : row_sample_rank(list->axes, list->count),
                               op->indexing.least_rank);
    uint32_t inner = list->count < 0 ? (1U << shape->rank) - 1 : 0;
    for (int i = 0; i < list->count; i++)
        inner |= 1U << (list->axes[i] < 0 ? list->axes[i] + shape->rank : list->axes[i]);
    row_sample_shape(rows, shape->rank, inner, shape->shape);
    return inner;
}

/* Spreads a count over a set of axes: a small factor to each, and the rest to the last. */
static void spread(int64_t count, uint32_t axes, int64_t *shape) {
    for (; axes; axes &= axes - 1) {
        const int64_t factor = count % 2 == 0 ? 2 : count % 3 == 0 ? 3 : 1;
        const int64_t extent = axes & (axes - 1) ? factor : count;
        shape[__builtin_ctz(axes)] = extent;
        if (extent) count /= extent;
    }
}

void row_sample_shape(const row_sample *rows, int rank, uint32_t inner, int64_t *shape) {
    const uint32_t outer = ((1U << rank) - 1) & ~inner;
    spread(outer ? rows->length : rows->length * rows->count, inner, shape);
    spread(rows->count, outer, shape);
}
