/* Gathers each pair of matrices into plain arrays, and takes their rows' dot products. */
#include "family/matmul/dot_product.h"
#include "family/matmul/fusion.h"
#include "family/matmul/routing.h"

#include <stdlib.h>

/* The element at a logical index of `rank` axes, to which the tensor broadcasts. */
static char *element_at(const call *bound, int tensor, int rank, const int64_t *index) {
    const tiling *storage = &matmul_of(bound->spec)->tilings[tensor];
    const kiln_tensor *stored = bound->tensors[tensor];
    const int own = stored->rank - storage->levels * storage->axes;
    int64_t physical[KILN_MAX_RANK];
    for (int axis = 0; axis < own; axis++) {
        const int from_end = own - axis;
        int64_t rest = index[rank - from_end];
        for (int level = storage->levels - 1; level >= 0 && from_end <= storage->axes; level--) {
            const int64_t edge = storage->edges[level][storage->axes - from_end];
            physical[own + (level + 1) * storage->axes - from_end] = rest % edge;
            rest /= edge;
        }
        physical[axis] = rest;
    }
    return tensor_element(stored, stored->rank, physical);
}

enum { SAMPLED_LINES = 64 /* rows, and as many columns */, SAMPLED_HEADS = 8 };

typedef struct multiplier {
    reference_run *run;
    matmul_shapes shapes;
    bool linear, routed;
    int halves;            /* of the weight: 2 in a gated op, whose columns are gathered in pairs */
    int64_t group;         /* whose rows are being worked out */
    double *row, *columns; /* one row of a, and the columns of b that the run visits */
    factor_element *elements; /* NULL; or with a quantised factor, one for each of those values */
    double *doubts;           /* NULL; or with a norm, how far off each of the row's may be */
    qkv_sizes qkv;            /* zeros, unless the output is heads */
    estimate *head;           /* the epilogue's values for one of them */
    evaluation evaluator;
    estimate variables[MAX_OPERANDS], gate;
} multiplier;

static int64_t next_column(const multiplier *work, int64_t j) {
    const kiln_tensor *out = &work->shapes.out;
    const int64_t size = work->qkv.head_size;
    if (size && (j + 1) % size) return j + 1;
    if (size) return size * reference_next(work->run, j / size, work->qkv.heads, SAMPLED_HEADS);
    return reference_next(work->run, j, out->shape[out->rank - 1], SAMPLED_LINES);
}

static void load_at(const multiplier *work, int tensor, int rank, const int64_t *index,
                    double *to) {
    const call *bound = work->run->call;
    const quantization *of = &matmul_of(bound->spec)->quantized[tensor];
    const factor_element element =
        of->format ? quantized_element(bound, of, tensor, rank, index)
                   : plain_element(element_load(bound->tensors[tensor]->dtype,
                                                element_at(bound, tensor, rank, index)));
    *to = element.value;
    if (work->elements) work->elements[to - work->row] = element;
}

/* The k elements along one axis. Finding each afresh would take most of a product of few rows. */
static void load_line(const multiplier *work, int tensor, int rank, int64_t *index, int axis,
                      double *to) {
    const call *bound = work->run->call;
    const kiln_tensor *stored = bound->tensors[tensor];
    const int64_t k = work->shapes.k;
    if (work->elements || matmul_of(bound->spec)->tilings[tensor].levels || k == 0) {
        for (index[axis] = 0; index[axis] < k; index[axis]++)
            load_at(work, tensor, rank, index, to++);
        return;
    }
    index[axis] = 0;
    const char *first = element_at(bound, tensor, rank, index);
    const int64_t pitch = tensor_broadcast_stride(stored, rank, axis) * dtype_size(stored->dtype);
    for (int64_t i = 0; i < k; i++) to[i] = element_load(stored->dtype, first + i * pitch);
}

/* `index` is the output's, at the start of a row. */
static void gather(multiplier *work, const int64_t *index, bool columns_too) {
    const int rank = work->shapes.out.rank;
    const int64_t n = work->shapes.out.shape[rank - 1], k = work->shapes.k;
    int64_t at[KILN_MAX_RANK];
    memcpy(at, index, sizeof at);
    load_line(work, A, rank, at, rank - 1, work->row);
    if (work->doubts) normalize_row(work->run->call, k, work->row, work->doubts);
    for (int64_t i = 0; work->doubts && work->elements && i < k; i++)
        work->elements[i] = plain_element(work->row[i]);
    double *next = work->columns;
    for (int64_t j = 0; columns_too && j < n; j = next_column(work, j)) {
        at[rank - 1] = j;
        for (int64_t own = j; own < work->shapes.n; own += n, next += k) {
            if (work->linear)
                load_line(work, B, 3, (int64_t[]){work->group, own, 0}, 2, next);
            else
                load_line(work, B, rank, at, rank - 2, next);
        }
    }
}

static estimate multiply(const multiplier *work, const double *column, double bias) {
    const factor_element *of_a = work->elements, *of_b = of_a ? of_a + (column - work->row) : NULL;
    const factor_rows rows = {work->shapes.k, work->row, column, of_a, of_b};
    estimate sum = dot_product(work->run->call, &work->evaluator, &rows, bias);
    if (work->doubts && work->evaluator.ranges) doubt_sum(&sum, rows.k, work->doubts, column);
    return sum;
}

/* For the output's element at `index`, in that half of the weight. */
static double bias_at(const multiplier *work, const int64_t *index, int half) {
    const call *bound = work->run->call;
    const int bias = bias_index(bound->spec), rank = work->shapes.out.rank;
    if (!work->linear || !bound->tensors[bias]) return 0;
    int64_t at[KILN_MAX_RANK];
    memcpy(at, index, sizeof at);
    at[rank - 1] += half * work->shapes.out.shape[rank - 1];
    if (work->routed) at[rank - 2] = work->group;
    return reference_load(bound->tensors[bias], element_at(bound, bias, rank, at)).real;
}

static void compute_row(multiplier *work, int64_t *index) {
    const call *bound = work->run->call;
    const int out = bound->spec->input_count, rank = work->shapes.out.rank;
    const double *column = work->columns;
    for (int64_t *j = &index[rank - 1]; *j < work->shapes.out.shape[rank - 1];
         *j = next_column(work, *j)) {
        if (work->group == NO_GROUP) {
            reference_store(work->run, out, element_at(bound, out, rank, index), estimate_real(0));
            continue;
        }
        for (int i = bias_index(bound->spec) + work->linear;
             i < matmul_of(bound->spec)->first_companion; i++)
            work->variables[i] =
                bound->tensors[i] && spec_broadcasts(bound->spec, i)
                    ? reference_load(bound->tensors[i], element_at(bound, i, rank, index))
                    : estimate_real(0);
        for (int half = 0; half < work->halves; half++, column += work->shapes.k)
            *(half + 1 < work->halves ? &work->gate : &work->variables[out]) =
                multiply(work, column, bias_at(work, index, half));
        reference_locate(&work->evaluator, index);
        expr_evaluate(&work->evaluator);
        const estimate value = work->evaluator.values[bound->spec->operands[out].expression];
        const int64_t size = work->qkv.head_size;
        if (!size) {
            reference_store(work->run, out, element_at(bound, out, rank, index), value);
            continue;
        }
        work->head[*j % size] = value;
        if ((*j + 1) % size == 0) store_head(work->run, index, *j / size, work->head);
    }
    index[rank - 1] = 0;
}

/* Works out the rows of the group, or `every` row. */
static void compute_rows(multiplier *work, bool every) {
    const kiln_tensor *shape = &work->shapes.out;
    int64_t index[KILN_MAX_RANK] = {0}, row = 0, gathered = -1;
    do {
        const int64_t batch = work->linear ? 0 : row / shape->shape[shape->rank - 2];
        if (!every && !routing_has_row(work->run->call, work->shapes.groups, work->group, index))
            continue;
        if (work->group != NO_GROUP) gather(work, index, batch != gathered);
        gathered = batch;
        compute_row(work, index);
    } while (
        reference_next_index(work->run, shape->rank - 1, shape->shape, SAMPLED_LINES, &row, index));
}

static void compute_all(multiplier *work, reference_run *run) {
    if (!work->routed) {
        compute_rows(work, true);
        return;
    }
    const bool valid = routing_check(run, work->shapes.groups);
    for (work->group = NO_GROUP; work->group < (valid ? work->shapes.groups : 0); work->group++)
        compute_rows(work, !valid);
}

kiln_status matmul_reference(reference_run *run) {
    const call *bound = run->call;
    if (bound->extents[bound->spec->input_count].count == 0) return KILN_OK;
    const matmul_settings *settings = matmul_of(bound->spec);
    multiplier work = {.run = run,
                       .linear = settings->linear,
                       .routed = settings->routing != NOT_ROUTED,
                       .halves = 1 + settings->gated};
    TRY(matmul_shapes_of(bound, &work.shapes));
    TRY(reference_evaluator(run, work.variables, &work.evaluator));
    work.evaluator.given = &work.gate;
    if (settings->rotary) work.qkv = qkv_sizes_of(bound);
    const size_t k = (size_t)work.shapes.k;
    const int64_t n = work.shapes.out.shape[work.shapes.out.rank - 1];
    size_t columns = 0;
    for (int64_t j = 0; j < n; j = next_column(&work, j)) columns += (size_t)work.halves;
    work.row = calloc(columns + 2, (k + 1) * sizeof *work.row);
    work.head = calloc((size_t)work.qkv.head_size + 1, sizeof *work.head);
    const bool quantized = has_quantized_factor(bound->spec);
    if (quantized) work.elements = calloc(columns + 1, (k + 1) * sizeof *work.elements);
    const bool done = work.row && work.head && (work.elements || !quantized);
    if (done) {
        work.columns = work.row + k;
        if (settings->norm_weight) work.doubts = work.columns + columns * k;
        compute_all(&work, run);
    }
    free(work.head);
    free(work.elements);
    free(work.row);
    free(work.evaluator.values);
    return done ? KILN_OK : FAIL_MEMORY();
}
