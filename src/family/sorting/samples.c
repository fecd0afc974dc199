#include "family/sorting/sorting.h"
#include "plan/row_samples.h"

/* In scatter_add, the rows are those of x, and their ids take their types in turn. */
static bool shape_rows(const sampler *from, const row_sample *rows, workload *sample) {
    static const kiln_dtype id_types[] = {KILN_I64, KILN_I32, KILN_U32};
    const spec *op = from->spec;
    const sorting_settings *settings = sorting_of(op);
    sample_start(from, sample);
    if (settings->op != OP_SCATTER_ADD) {
        kiln_tensor space;
        row_sample_space(op, &settings->axis, rows, &space);
        workload_shape(sample, op, KEYS, space.rank, space.shape);
        return settings->op == OP_SORT || rows->length >= settings->k;
    }
    const int64_t shape[] = {rows->count % 3 ? 1 : 3,
                             rows->count % 3 ? rows->count : rows->count / 3, rows->length};
    workload_shape(sample, op, KEYS, 2, shape)->dtype = id_types[from->serial % COUNT_OF(id_types)];
    workload_shape(sample, op, ADDENDS, 3, shape);
    workload_shape(sample, op, TABLE, 2, (int64_t[]){rows->count / 2 + 1, rows->length});
    return true;
}

static void offer(sampler *from, int64_t count, int64_t length) {
    workload sample;
    if (shape_rows(from, &(row_sample){.count = count, .length = length}, &sample))
        sample_offer(from, &sample);
}

void sorting_typical(sampler *from) {
    if (sorting_of(from->spec)->op == OP_SCATTER_ADD)
        offer(from, 4096, 2048);
    else
        offer(from, 64, max_i64(1 << 17, sorting_of(from->spec)->k));
}

/* Each length comes once for each type of ids. */
void sorting_usual(sampler *from) {
    static const int64_t lengths[] = {128, 129, 700, 2000, 1 << 17, (1 << 17) + 1};
    for (size_t i = 0; i < 3 * COUNT_OF(lengths); i++) offer(from, 4, lengths[i / 3]);
    for (int i = 0; i < 3 * 2; i++) offer(from, 1024, lengths[i / 3]);
    for (int i = 0; i < 3 && sorting_of(from->spec)->op == OP_SCATTER_ADD; i++) offer(from, 4, 7);
    sorting_typical(from);
}

void sorting_awkward(sampler *from) {
    row_samples_awkward(from, shape_rows);
    if (sorting_of(from->spec)->op == OP_SCATTER_ADD)
        offer(from, 3 * SORT_ENTRIES + 1, 3);
    else
        offer(from, 1, max_i64(3 * 4096, sorting_of(from->spec)->k));
}

bool sorting_fill(const call *bound, int index, const kiln_tensor *host, bool special,
                  uint64_t *random) {
    if (sorting_of(bound->spec)->op != OP_SCATTER_ADD || index != KEYS) return false;
    const int64_t rows = bound->tensors[TABLE]->shape[0];
    const int64_t bad[] = {-1, rows, ((int64_t)1 << 32) + 1, INT64_MIN};
    int64_t place[KILN_MAX_RANK] = {0};
    do {
        const uint64_t bits = random_next(random);
        const bool is_bad = rows == 0 || (special && bits % 4 == 0);
        element_store_integer(host->dtype, tensor_element(host, host->rank, place),
                              is_bad ? bad[bits / 4 % COUNT_OF(bad)]
                                     : (int64_t)(bits / 4 % (uint64_t)rows));
    } while (index_next(host->rank, host->shape, place));
    return true;
}
