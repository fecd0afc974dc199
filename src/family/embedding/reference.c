#include "family/embedding/embedding.h"

/* `index` runs over the ids' axes and then a row's. */
static void move_element(reference_run *run, const int64_t *index) {
    const embedding_settings *settings = embedding_of(run->call->spec);
    const kiln_tensor *ids = run->call->tensors[IDS], *table = run->call->tensors[settings->table];
    const kiln_tensor *listed = run->call->tensors[settings->rows];
    const int64_t rows = table->shape[0];
    char *in_list = tensor_element(listed, listed->rank, index);

    int64_t id = element_load_integer(ids->dtype, tensor_element(ids, ids->rank, index));
    if (settings->out_of_range == BAD_ID_CLAMP && rows > 0) id = max_i64(min_i64(id, rows - 1), 0);
    if (id < 0 || id >= rows) {
        if (settings->out_of_range != BAD_ID_ZERO && !run->bad_id.found)
            run->bad_id = (bad_id){true, id, rows};
        if (!settings->scatter)
            reference_copy(run, settings->rows, in_list, (char[sizeof(int64_t)]){0});
        return;
    }
    int64_t place[KILN_MAX_RANK] = {id};
    for (int axis = 1; axis < table->rank; axis++) place[axis] = index[ids->rank + axis - 1];
    char *in_table = tensor_element(table, table->rank, place);
    if (settings->scatter)
        reference_copy(run, settings->table, in_table, in_list);
    else
        reference_copy(run, settings->rows, in_list, in_table);
}

kiln_status embedding_reference(reference_run *run) {
    const int rows = embedding_of(run->call->spec)->rows;
    if (run->call->extents[rows].count == 0) return KILN_OK;
    const kiln_tensor *listed = run->call->tensors[rows];
    int64_t index[KILN_MAX_RANK] = {0}, at = 0;
    do {
        move_element(run, index);
    } while (reference_next_index(run, listed->rank, listed->shape, SAMPLED_ELEMENTS, &at, index));
    return KILN_OK;
}
