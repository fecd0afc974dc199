/* Tiled storage: a tensor is passed as its grid's axes, and then each level's. */
#include "family/matmul/matmul.h"

static kiln_status read_level(const json_source *source, const cJSON *level, tiling *read) {
    enum { LONGEST_EDGE = 1 << 20 };
    if (!cJSON_IsArray(level)) return json_wrong(source, level, "a list of edges, as in [[8, 8]]");
    TRY(json_array(source, level, KILN_MAX_RANK / 2));
    const int axes = cJSON_GetArraySize(level);
    if (axes == 0) return json_wrong(source, level, "at least one edge");
    if (read->levels > 0 && axes != read->axes)
        return json_wrong(source, level, "as many edges as the level before");
    read->axes = axes;
    if ((read->levels + 2) * axes > KILN_MAX_RANK)
        return JSON_FAIL(source, level, "the grid and the levels together pass %d axes",
                         KILN_MAX_RANK);
    int64_t *edge = read->edges[read->levels++];
    for (const cJSON *item = level->child; item; item = item->next)
        TRY(json_integer(source, item, 1, LONGEST_EDGE, edge++));
    for (int axis = 0; axis < axes; axis++) {
        double span = 1;
        for (int i = 0; i < read->levels; i++) span *= (double)read->edges[i][axis];
        if (span > INT32_MAX) return JSON_FAIL(source, level, "a tile's edge passes 2^31 elements");
    }
    return KILN_OK;
}

kiln_status tiling_read(const json_source *source, const cJSON *node, tiling *read) {
    TRY(json_array(source, node, MAX_LEVELS));
    for (const cJSON *level = node ? node->child : NULL; level; level = level->next)
        TRY(read_level(source, level, read));
    return KILN_OK;
}

int64_t tiling_span(const tiling *storage, int from_end) {
    int64_t span = 1;
    for (int level = 0; level < storage->levels && from_end <= storage->axes; level++)
        span *= storage->edges[level][storage->axes - from_end];
    return span;
}

static shape_text edges_text(const tiling *storage) {
    int64_t edges[KILN_MAX_RANK];
    for (int i = 0; i < storage->levels * storage->axes; i++)
        edges[i] = storage->edges[i / storage->axes][i % storage->axes];
    return list_text(storage->levels * storage->axes, edges);
}

kiln_status tiling_logical(const tiling *storage, const kiln_tensor *physical,
                           kiln_tensor *logical) {
    const int inner = storage->levels * storage->axes, rank = physical->rank - inner;
    bool matches = rank >= storage->axes;
    for (int i = 0; matches && i < inner; i++)
        matches = physical->shape[rank + i] == storage->edges[i / storage->axes][i % storage->axes];
    if (!matches)
        return FAIL(KILN_ERROR_ARGUMENT,
                    "got shape %s, want a grid of at least %d axes and then %s",
                    tensor_shape_text(physical).text, storage->axes, edges_text(storage).text);
    logical->rank = rank;
    for (int axis = 0; axis < rank; axis++)
        if (__builtin_mul_overflow(physical->shape[axis], tiling_span(storage, rank - axis),
                                   &logical->shape[axis]))
            return FAIL(KILN_ERROR_ARGUMENT, "an axis passes 2^63 elements");
    return KILN_OK;
}

kiln_status tiling_physical(const tiling *storage, const kiln_tensor *logical,
                            kiln_tensor *physical) {
    const int inner = storage->levels * storage->axes, rank = logical->rank;
    bool divides = rank >= storage->axes && rank + inner <= KILN_MAX_RANK;
    for (int axis = 0; divides && axis < rank; axis++) {
        physical->shape[axis] = logical->shape[axis] / tiling_span(storage, rank - axis);
        divides = logical->shape[axis] % tiling_span(storage, rank - axis) == 0;
    }
    if (!divides)
        return FAIL(KILN_ERROR_ARGUMENT,
                    "shape %s does not divide into whole tiles of %s, in at most %d axes",
                    tensor_shape_text(logical).text, edges_text(storage).text, KILN_MAX_RANK);
    physical->rank = rank + inner;
    for (int i = 0; i < inner; i++)
        physical->shape[rank + i] = storage->edges[i / storage->axes][i % storage->axes];
    return KILN_OK;
}
