/* The steps before and after a product: packing an operand, routing the rows, and adding up
 * split-K partials. */
#include "family/matmul/kernels.h"

enum { HELPER_THREADS = 256, PACK_EDGE = 64 };

static const strategy pack = {"pack", "matmul/pack.cu", "matmul_pack", .pdl = true};
static const strategy route = {"route", "matmul/route.cu", "matmul_route", .pdl = true};
static const strategy finish = {"finish", "matmul/finish.cu", "matmul_finish", .pdl = true};

int64_t plan_pack(problem *work, int side, int alignment, plan *made) {
    matrix *packed = &work->matrices[side];
    const int size = packed->size;
    const int64_t rows = problem_rows(work, side);
    const int64_t columns = work->k / codes_a_byte(packed->quantized);
    const int64_t pitch = divide_up(columns * size, alignment) * alignment / size;

    /* The copying as a problem of its own: A's rows by A's k, whose k is the copy's pitch. */
    problem copying = {.call = work->call,
                       .m = rows,
                       .n = columns,
                       .k = pitch,
                       .groups = 1,
                       .out = work->out,
                       .last = work->last,
                       .accumulator = work->accumulator};
    for (int i = 0; i <= work->last; i++) {
        copying.matrices[i] = work->matrices[i <= B ? side : i];
        copying.matrices[i].gathered = false;
        if (i != A) matrix_clear(&copying.matrices[i]);
    }
    copying.matrices[A].batch =
        layout_renumber(work->pool, &packed->batch, rows * pitch, &copying.batches);
    packed->data = copying.matrices[B].data =
        plan_add_scratch(made, (size_t)(copying.batches * rows * pitch * size));
    packed->constant = false;
    packed->rows = layout_of(rows, pitch);
    packed->columns = (layout){{columns, 1}, 1, NULL};

    tile_config config = plain_config(PACK_EDGE, PACK_EDGE, PACK_EDGE);
    config.shared_bytes = pack_shared_bytes(PACK_EDGE, size);
    plan_add_step(made, &pack, work->call, config_tiles(&config, &copying), HELPER_THREADS);
    step_add_problem(made, &copying, &config, 1);
    step_add_matrices(made, &copying, &config);
    return pitch;
}

/* Few rows among many experts seldom share one. Those that do read it at the same time, and so
 * share it in the L2 cache. */
bool suits_row_by_row(const problem *work) {
    enum { MOST_ROWS = 32 };
    return work->routing == BY_IDS && work->m <= MOST_ROWS && 2 * work->m <= work->groups;
}

/* One kernel serves every call of a dtype. A block has two rows for each warp to zero, at least. */
void plan_route(problem *work, tile_config *product, const target *gpu, plan *made) {
    const int height = product->m * product->cluster_m;
    product->row_by_row = product->m == LOWEST_TILE && suits_row_by_row(work);
    if (product->row_by_row) return;
    product->routes = plan_add_scratch(made, (size_t)routes_bytes(most_tile_rows(work, height)));
    if (work->routing == BY_IDS)
        product->order = plan_add_scratch(made, (size_t)work->m * sizeof(int32_t));

    problem routing = *work;
    routing.accumulator = made->real;
    routing.normalizes = false;
    tile_config config = plain_config(1, 1, 1);
    config.general = true;
    config.shared_bytes = ROUTE_SHARED_BYTES;
    config.routes = product->routes;
    config.order = product->order;
    const int64_t blocks = divide_up(work->m, 2 * ROUTE_THREADS / WARP_THREADS);
    plan_add_step(made, &route, work->call, min_i64(blocks, gpu->sm_count), ROUTE_THREADS);
    step_add_problem(made, &routing, &config, 1);
    step_add_routing(made, &routing, height);
    step_add_matrices(made, &routing, &config);
    matrix_clear(&work->matrices[ROUTING]);
}

void plan_matmul_finish(const problem *work, const tile_config *split, plan *made) {
    enum { ROWS = 8 };
    const int width = VECTOR_BYTES / accumulator_size(work);
    problem summing = *work; /* so that one kernel serves every layout of A and B */
    summing.normalizes = false;
    matrix_clear(&summing.matrices[A]);
    matrix_clear(&summing.matrices[B]);
    tile_config config = plain_config(ROWS, HELPER_THREADS / ROWS * width, 1);
    config.partials = split->partials;
    plan_add_step(made, &finish, work->call, config_tiles(&config, work), HELPER_THREADS);
    step_add_problem(made, &summing, &config, width);
    STEP_PARAMS(made, FinishParams, .splits = split->splits);
    step_add_matrices(made, &summing, &config);
}
