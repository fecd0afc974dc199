#include "family/embedding/embedding.h"
#include "plan/vector_tile.h"

static const kiln_dtype id_types[] = {KILN_I64, KILN_I32, KILN_U32};

/* A paged table holds its rows in pages of 4, or a few more. */
static kiln_tensor *give_table(const spec *op, workload *sample, int64_t rows, int row_rank,
                               const int64_t *row) {
    enum { PAGE_SIZE = 4 };
    const int id_axes = embedding_id_axes(op);
    int64_t shape[4] = {id_axes == 1 ? rows : divide_up(rows, PAGE_SIZE), PAGE_SIZE};
    memcpy(shape + id_axes, row, (size_t)row_rank * sizeof *row);
    return workload_shape(sample, op, embedding_of(op)->table, id_axes + row_rank, shape);
}

static void start(const sampler *from, workload *sample, int64_t ids, int64_t rows, int64_t width) {
    const spec *op = from->spec;
    workload_start(sample, op, from->dtype);
    workload_shape(sample, op, IDS, 1, &ids)->dtype = id_types[from->serial % COUNT_OF(id_types)];
    give_table(op, sample, rows, 1, &width);
    if (embedding_of(op)->scale) workload_shape(sample, op, embedding_of(op)->scale, 0, NULL);
    workload_shape(sample, op, embedding_of(op)->rows, 2, (int64_t[]){ids, width});
}

static void offer_plain(sampler *from, int64_t ids, int64_t rows, int64_t width, bool special) {
    workload sample;
    start(from, &sample, ids, rows, width);
    sample.special = special;
    sample_offer(from, &sample);
}

static void offer_bent(sampler *from, int tensor, void (*bend)(kiln_tensor *)) {
    workload sample;
    start(from, &sample, 21, 50, 40);
    bend(&sample.tensors[tensor]);
    sample_offer(from, &sample);
}

/* Rows of [heads, 64] in a table stored as [heads, rows, 64], as a key cache is; or likewise within
 * each page. */
static void offer_heads_first(sampler *from, int64_t ids, int64_t rows, int64_t heads) {
    const embedding_settings *settings = embedding_of(from->spec);
    workload sample;
    start(from, &sample, ids, rows, 1);
    workload_shape(&sample, from->spec, settings->rows, 3, (int64_t[]){ids, heads, 64});
    kiln_tensor *table = give_table(from->spec, &sample, rows, 2, (int64_t[]){heads, 64});
    table->strides[table->rank - 3] = 64;
    table->strides[table->rank - 2] = table->shape[table->rank - 3] * 64;
    if (settings->scale)
        workload_shape(&sample, from->spec, settings->scale, 2, (int64_t[]){heads, 1});
    sample_offer(from, &sample);
}

void embedding_typical(sampler *from) { offer_plain(from, 16384, 32768, 4096, false); }

void embedding_usual(sampler *from) {
    for (size_t i = 0; i < COUNT_OF(id_types); i++) embedding_typical(from);
    for (size_t i = 0; i < COUNT_OF(id_types) && embedding_of(from->spec)->scatter; i++)
        offer_heads_first(from, 64, 4096, 8);
}

void embedding_awkward(sampler *from) {
    const embedding_settings *settings = embedding_of(from->spec);
    const int64_t size = max_i64(sample_typical_tile(from).values[TILE_SIZE], 256);
    const int64_t widths[] = {0, 1, 6, 20, size - 1, size, size + 1};
    for (size_t i = 0; i < COUNT_OF(widths); i++) offer_plain(from, 3, 5, widths[i], false);
    const int64_t counts[] = {0, 1, size / 8 - 1, size / 8, size / 8 + 1};
    for (size_t i = 0; i < COUNT_OF(counts); i++) offer_plain(from, counts[i], size, 8, false);
    for (size_t i = 0; i < COUNT_OF(id_types); i++) offer_plain(from, 40, 64, 24, true);
    offer_plain(from, 3, 0, 8, true);
    offer_plain(from, 200, 64, 19, true);
    offer_plain(from, 3, 0, 19, true);

    offer_heads_first(from, 5, 9, 3);
    offer_bent(from, IDS, bend_spread);
    offer_bent(from, settings->table, bend_misalign);
    offer_bent(from, settings->table, bend_transpose);
    offer_bent(from, settings->table, bend_reverse);
    offer_bent(from, settings->rows, bend_transpose);
    offer_bent(from, settings->rows, bend_reverse);
}

/* A stride that visits every row once before it repeats. */
static int64_t coprime_stride(int64_t rows, uint64_t *random) {
    for (;;) {
        const int64_t stride = 1 + (int64_t)(random_next(random) % (uint64_t)rows);
        if (common_divisor(stride, rows) == 1) return stride;
    }
}

/* A scatter's ids never repeat, since that would leave the row unspecified. */
bool embedding_fill(const call *bound, int index, const kiln_tensor *host, bool special,
                    uint64_t *random) {
    if (index != IDS) return false;
    const embedding_settings *settings = embedding_of(bound->spec);
    const int64_t rows = embedding_rows(bound);
    const int64_t negative = host->dtype == KILN_U32 ? (int64_t)UINT32_MAX - 1 : -2;
    const int64_t bad[] = {negative, negative + 1,           rows,
                           rows + 1, ((int64_t)1 << 32) + 1, INT64_MAX};
    const int64_t stride = rows > 0 ? coprime_stride(rows, random) : 0;
    int64_t place[KILN_MAX_RANK] = {0}, row = 0, made = 0;
    do {
        int64_t id = bad[made / 3 % (int64_t)COUNT_OF(bad)];
        if (rows > 0 && !(special && made % 3 == 1) && !(settings->scatter && made >= rows))
            id = row = settings->scatter ? (row + stride) % rows
                                         : (int64_t)(random_next(random) % (uint64_t)rows);
        element_store_integer(host->dtype, tensor_element(host, host->rank, place), id);
        made++;
    } while (index_next(host->rank, host->shape, place));
    return true;
}
