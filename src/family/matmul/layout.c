#include "family/matmul/layout.h"

void layout_append(mode_pool *pool, layout *to, int64_t extent, int64_t stride) {
    const int outer_count = to->count - 1;
    Mode *last = outer_count ? &to->outer[outer_count - 1] : &to->inner;
    if (extent == 1) return;
    if (last->extent == 1) {
        *last = (Mode){extent, stride};
    } else if (stride == last->extent * last->stride) {
        last->extent *= extent;
    } else {
        Mode *const end = pool->modes + pool->used;
        if (outer_count == 0 || to->outer + outer_count != end) { /* it moves to the pool's end */
            for (int i = 0; i < outer_count; i++) end[i] = to->outer[i];
            to->outer = end;
            pool->used += outer_count;
        }
        pool->modes[pool->used++] = (Mode){extent, stride};
        to->count++;
    }
}

layout layout_renumber(mode_pool *pool, layout *which, int64_t apart, int64_t *distinct) {
    layout source = layout_of(1, 0), copy = layout_of(1, 0);
    *distinct = 1;
    for (int d = 0; d < which->count; d++) {
        const Mode each = layout_mode(which, d);
        layout_append(pool, &copy, each.extent, each.stride ? *distinct * apart : 0);
        if (each.stride) *distinct *= each.extent;
    }
    for (int d = 0; d < which->count; d++) {
        const Mode each = layout_mode(which, d);
        if (each.stride) layout_append(pool, &source, each.extent, each.stride);
    }
    *which = copy;
    return source;
}
