#include "tile_sweep.h"

enum { MOST_VALUES = 64 }; /* of one key: the bits of a word */
enum { REFUSED_ONE_IN = 7 };

/* A tile that the planner takes for its call. */
typedef struct suited_tile {
    tile wanted;
    int64_t at[TILE_KEYS]; /* its place in each list of the search space; list 0 has the kernels */
    uint64_t lot;
    bool runs;
} suited_tile;

typedef struct census {
    const tile_sweep *sweep;
    const tile_form *form;
    int keys;
    uint64_t refused, passed_over, suited;
    suited_tile *tiles;
    uint64_t met[MOST_VALUES][TILE_KEYS]; /* by kernel and key: a bit for each value that runs */
} census;

/* The overrides that pin a tile. Free them. */
static text pinning(const census *count, const tile *wanted) {
    text fields = {0};
    text_format(&fields, "{%s\"tile\": ", json(count->sweep->fields));
    tile_print(&fields, count->form, wanted);
    text_add(&fields, "}");
    return fields;
}

static kiln_workload *call_for(const tile_sweep *sweep, kiln_op *op, const tile *wanted) {
    kiln_workload *shapes;
    text described = {0};
    text_format(&described, "{'dtype': '%s', 'shapes': %s}", sweep->dtype,
                sweep->shapes_for(wanted));
    assert_ok(kiln_workload_parse(op, json(described.data), &shapes));
    text_free(&described);
    return shapes;
}

/* ---- Planning every tile ---- */

static void check_refused(const census *count, const tile *wanted) {
    text fields = pinning(count, wanted);
    kiln_op *op = NULL;
    assert_refused(kiln_op_load(context, count->sweep->spec, fields.data, &op), KILN_ERROR_SPEC,
                   "impossible tile: ");
    text_free(&fields);
}

static void plan_tile(census *count, suited_tile *each) {
    text fields = pinning(count, &each->wanted);
    kiln_op *op = load_op(context, count->sweep->spec, fields.data);
    kiln_workload *shapes = call_for(count->sweep, op, &each->wanted);
    call bound;
    plan steps;
    assert_ok(call_bind_workload(op->spec, &shapes->call, &bound));
    op_plan(op, &bound, &steps);
    assert_true((steps.origin == ORIGIN_PINNED) == (steps.passed_over == NULL));
    each->lot = hash_bytes(fields.data, fields.length);
    if (steps.passed_over)
        count->passed_over++;
    else
        count->tiles[count->suited++] = *each;
    kiln_workload_free(shapes);
    kiln_op_free(op);
    text_free(&fields);
}

static bool loads_refused(const census *count, uint64_t serial) {
    return count->sweep->loads_impossible && serial % shards == shard &&
           (full || serial / shards % REFUSED_ONE_IN == 0);
}

static void take_census(census *count, const int64_t *extents) {
    const tile_space *space = &count->form->search;
    suited_tile each = {0};
    do {
        each.wanted.kernel = space->values[0][each.at[0]];
        for (int key = 1; key < count->keys; key++)
            each.wanted.values[key - 1] = space->values[key][each.at[key]];
        if (count->form->check(&each.wanted) == KILN_OK) {
            if (count->sweep->shapes_for(&each.wanted)) plan_tile(count, &each);
        } else if (loads_refused(count, count->refused++)) {
            check_refused(count, &each.wanted);
        }
    } while (index_next(count->keys, extents, each.at));
}

/* ---- Choosing those that run ---- */

static void choose(census *count, suited_tile *each) {
    each->runs = true;
    for (int key = 0; key < count->keys; key++)
        count->met[each->at[0]][key] |= (uint64_t)1 << each->at[key];
}

/* The tile with the most values that its kernel has not met; lots part equals. NULL if none has. */
static suited_tile *most_novel(const census *count) {
    suited_tile *best = NULL;
    int most = 0;
    for (suited_tile *each = count->tiles; each < count->tiles + count->suited; each++) {
        int unmet = 0;
        for (int key = 0; key < count->keys; key++)
            unmet += !(count->met[each->at[0]][key] >> each->at[key] & 1);
        if (unmet > most || (best && unmet == most && each->lot < best->lot)) {
            best = each;
            most = unmet;
        }
    }
    return best;
}

static void choose_sample(census *count) {
    for (suited_tile *each = count->tiles; each < count->tiles + count->suited; each++)
        if (full || each->lot % count->sweep->every == 0) choose(count, each);
    for (suited_tile *each; on_gpu && (each = most_novel(count));) choose(count, each);
}

static void run_tile(const census *count, const suited_tile *each) {
    text fields = pinning(count, &each->wanted);
    kiln_op *op = load_op(context, count->sweep->spec, fields.data);
    kiln_workload *shapes = call_for(count->sweep, op, &each->wanted);
    check_workload(op, fields.data, &shapes->call, each->lot);
    kiln_workload_free(shapes);
    kiln_op_free(op);
    text_free(&fields);
}

void check_search_space(const tile_sweep *sweep) {
    kiln_op *op = load_op(context, sweep->spec, NULL);
    census count = {.sweep = sweep, .form = op->spec->form->tile};
    const int *counts = count.form->search.counts;
    int64_t extents[TILE_KEYS];
    size_t product = 1;
    for (; count.keys < TILE_KEYS && counts[count.keys]; count.keys++) {
        assert_in_range(counts[count.keys], 1, MOST_VALUES);
        extents[count.keys] = counts[count.keys];
        product *= (size_t)counts[count.keys];
    }
    count.tiles = calloc(product, sizeof *count.tiles);
    assert_non_null(count.tiles);
    take_census(&count, extents);
    choose_sample(&count);
    uint64_t run = 0;
    for (const suited_tile *each = count.tiles; each < count.tiles + count.suited; each++)
        if (each->runs && run++ % shards == shard) run_tile(&count, each);
    print_message("%d refused, %d passed over, %d suit, %d run\n", (int)count.refused,
                  (int)count.passed_over, (int)count.suited, (int)run);
    assert_true(count.refused > 0 && count.passed_over > 0 && run > 0);
    free(count.tiles);
    kiln_op_free(op);
}
