#include "family/elementwise/elementwise.h"

/* Every tensor contiguous, of one shape. */
static void start(const sampler *from, workload *sample, int rank, const int64_t *shape) {
    sample_start(from, sample);
    for (int i = 0; i < from->spec->tensor_count; i++)
        workload_shape(sample, from->spec, i, rank, shape);
}

static void offer_flat(sampler *from, int64_t count) {
    workload sample;
    start(from, &sample, 1, &count);
    sample_offer(from, &sample);
}

/* One input has a shape of its own. */
static void offer_broadcast(sampler *from, const int64_t *shape, int input, int rank,
                            const int64_t *own) {
    if (input < 0) return;
    workload sample;
    start(from, &sample, 2, shape);
    workload_shape(&sample, from->spec, input, rank, own);
    sample_offer(from, &sample);
}

static void offer_bent(sampler *from, int rank, const int64_t *shape, int tensor,
                       void (*bend)(kiln_tensor *)) {
    if (tensor < 0) return;
    workload sample;
    start(from, &sample, rank, shape);
    bend(&sample.tensors[tensor]);
    sample_offer(from, &sample);
}

/* Tensor i starts `first` + i * `spread` elements off alignment, and the outputs `output`. */
static void offer_misaligned(sampler *from, int64_t count, int first, int spread, int output) {
    workload sample;
    start(from, &sample, 1, &count);
    for (int i = 0; i < from->spec->tensor_count; i++)
        workload_misalign(&sample.tensors[i],
                          i < from->spec->input_count ? first + i * spread : output);
    sample_offer(from, &sample);
}

/* Coordinates and subscripts need several axes, and behave by the length of the last. */
static void start_planes(const sampler *from, workload *sample, int64_t planes, int64_t rows,
                         int64_t length) {
    const int rank = (int)max_i64(from->spec->indexing.least_rank, 3);
    int64_t shape[KILN_MAX_RANK];
    for (int axis = 0; axis < rank - 3; axis++) shape[axis] = 1;
    memcpy(shape + rank - 3, (int64_t[]){planes, rows, length}, 3 * sizeof *shape);
    start(from, sample, rank, shape);
}

static void offer_planes(sampler *from, int64_t planes, int64_t rows, int64_t length) {
    workload sample;
    start_planes(from, &sample, planes, rows, length);
    sample_offer(from, &sample);
}

static void one_element_off(kiln_tensor *tensor) { workload_misalign(tensor, 1); }

static void offer_awkward_planes(sampler *from) {
    static const int64_t shapes[][3] = {{2, 0, 8},  {1, 1, 1},  {3, 5, 6},   {2, 9, 64},
                                        {1, 7, 83}, {2, 4, 40}, {2, 3, 1056}};
    static void (*const bends[])(kiln_tensor *) = {one_element_off, bend_transpose, bend_reverse};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        offer_planes(from, shapes[i][0], shapes[i][1], shapes[i][2]);
    workload sample;
    start_planes(from, &sample, 5, 5, 320);
    sample.special = true;
    sample_offer(from, &sample);
    for (size_t i = 0; i < 2 * COUNT_OF(bends); i++) {
        start_planes(from, &sample, 2, 16, 96);
        bends[i / 2](&sample.tensors[i % 2 ? from->spec->input_count : 0]);
        sample_offer(from, &sample);
    }
}

void elementwise_typical(sampler *from) {
    if (spec_needs_space(from->spec)) {
        offer_planes(from, 8, 2048, 4096);
        return;
    }
    workload sample;
    workload_start(&sample, from->spec, from->dtype);
    for (int i = 0; i < from->spec->tensor_count; i++)
        workload_shape(&sample, from->spec, i, 1, (int64_t[]){1 << 26});
    sample_offer(from, &sample);
}

/* One input is repeated along every other axis, from the last but one: as a bias is with two axes,
 * and a sample's scales or a position's angles with more. */
static void offer_repeated(sampler *from, int input, int rank) {
    int64_t shape[] = {32, 32, 32, 256};
    workload sample;
    start(from, &sample, rank, shape + 4 - rank);
    shape[0] = shape[2] = 1;
    workload_shape(&sample, from->spec, input, rank, shape + 4 - rank);
    sample_offer(from, &sample);
}

void elementwise_usual(sampler *from) {
    const int inputs = from->spec->input_count;
    const int64_t square[] = {4096, 4096};
    elementwise_typical(from);
    if (spec_needs_space(from->spec)) {
        offer_planes(from, 64, 255, 255);
        return;
    }
    offer_flat(from, (1 << 20) + 1);
    offer_flat(from, 4096);
    offer_flat(from, 4097);
    offer_misaligned(from, 1 << 20, 1, 0, 0);
    offer_bent(from, 2, square, inputs - 1, bend_transpose);
    offer_bent(from, 2, (int64_t[]){4096, 4104}, inputs - 1, bend_transpose);
    offer_bent(from, 2, (int64_t[]){256, 256}, inputs - 1, bend_transpose);
    if (inputs < 2) return;
    for (int rank = 2; rank <= 4; rank++) offer_repeated(from, inputs - 1, rank);
    offer_repeated(from, 0, 2);
    offer_broadcast(from, square, inputs - 1, 2, (int64_t[]){square[0], 1});
    offer_broadcast(from, square, inputs - 1, 0, NULL);
}

static void pad_by_three(kiln_tensor *tensor) { bend_pad(tensor, 3); }

void elementwise_awkward(sampler *from) {
    if (spec_needs_space(from->spec)) {
        offer_awkward_planes(from);
        return;
    }
    const int last = from->spec->input_count - 1, output = last + 1;
    const int64_t size = max_i64(sample_typical_tile(from).values[TILE_SIZE], 256);
    const int64_t counts[] = {0, 1, size - 1, size, size + 1, 2 * size + 37};
    for (size_t i = 0; i < COUNT_OF(counts); i++) offer_flat(from, counts[i]);

    workload sample;
    start(from, &sample, 1, (int64_t[]){8000}); /* every triple of the 20 special values */
    sample.special = true;
    sample_offer(from, &sample);
    start(from, &sample, 1, (int64_t[]){size + 5});
    sample.in_place = true;
    sample_offer(from, &sample);

    offer_misaligned(from, size + 19, 1, 0, 1);
    offer_misaligned(from, size + 19, 1, 2, 0);
    offer_broadcast(from, (int64_t[]){37, 48}, last, 1, (int64_t[]){48});
    offer_broadcast(from, (int64_t[]){41, 53}, last, 2, (int64_t[]){41, 1});
    offer_bent(from, 2, (int64_t[]){72, 136}, last, bend_transpose);
    offer_bent(from, 3, (int64_t[]){2, 65, 63}, last, bend_transpose);
    offer_bent(from, 2, (int64_t[]){31, 33}, last, bend_reverse);
    offer_bent(from, 2, (int64_t[]){29, 35}, output, pad_by_three);
}
