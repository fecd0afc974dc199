#include "codegen/slots.h"
#include "family/rowwise/rowwise.h"
#include "templates/rowwise/params.h"

static void print_form(text *out, const spec *op, const variant *kernel,
                       const row_reduction *reduction) {
    const expr_node *term = &op->program.nodes[reduction->argument];
    const bool input = term->kind == NODE_VARIABLE && term->variable < op->input_count;
    const dtype_facts *facts = &dtype_table[input ? kernel->dtypes[term->variable] : kernel->real];
    if (reduction->op != REDUCE_MEAN)
        text_add(out, reduction->op == REDUCE_LOGSUMEXP ? "LOG_SUM_EXP" : "PLAIN");
    else if (is_mean_of_squares(op, reduction))
        text_add(out, "MEAN_OF_SQUARES");
    else
        text_format(out, "mean_form(%d)",
                    facts->exponent_bits ? facts->fraction_bits + 1 : facts->bits);
}

static void fill_reductions(text *out, const spec *op, const variant *kernel) {
    const rowwise_settings *settings = rowwise_of(op);
    text_format(out, "constexpr int REDUCTIONS = %d;\n", settings->count);
    text_format(out, "constexpr u32 REDUCED_INPUTS = %#x, PER_ROW = %#x, ROW_SOURCES = %#x;\n",
                settings->reduced_inputs, settings->per_row, settings->row_sources);
    for (int r = 0; r < settings->count; r++) {
        const row_reduction *each = &settings->reductions[r];
        text_format(out, "template <> struct Reduction<%d> : Reduces<REDUCE_%s, %#x, ", r,
                    op->program.nodes[each->node].function->real.cuda, each->reads);
        print_form(out, op, kernel, each);
        text_add(out, "> {};\n");
    }
}

static void fill_row_outputs(text *out, const spec *op, const variant *kernel) {
    print_outputs(out, op, kernel, true);
}

static void fill_terms(text *out, const spec *op, const variant *kernel) {
    const rowwise_settings *settings = rowwise_of(op);
    for (int r = 0; r < settings->count; r++) {
        text_format(out, "    if constexpr (R == %d) {\n", r);
        print_returned(out, op, kernel, settings->reductions[r].argument, true);
        text_add(out, "    }\n");
    }
}

const slot_filler rowwise_slots[] = {
    {"reductions", fill_reductions}, {"terms", fill_terms}, {"row_outputs", fill_row_outputs}, {0}};

#define ROWS(name)                                                                                 \
    { name, "rowwise/rows.cu", "rowwise_rows", .slots = rowwise_slots, .pdl = true }

static const strategy strategies[] = {
    [GENERAL_KERNEL] = ROWS("general"),
    [KERNEL_HELD] = ROWS("held"),
    [KERNEL_PASSES] = ROWS("passes"),
};

/* A single reduction with nothing to write along the row needs only one pass, so there is nothing
 * to gain by holding a long row. Blocks share a row only where rows are too few to fill the GPU. */
static void stream_long_rows(const row_space *space, const target *gpu, tile *chosen) {
    enum { THREADS = 256, UNROLL = 4, LEAST_CHUNKS = 2, FILLING_BLOCKS = 1024 };
    const rowwise_settings *settings = rowwise_of(space->call->spec);
    if (settings->count != 1 || settings->lead >= space->call->spec->input_count ||
        !tile_is_empty(chosen) || row_space_runs_across(space))
        return;
    const row_layout layout = row_layout_choose(space, false, true);
    const int64_t chunks = layout.vectors / ((int64_t)THREADS * UNROLL);
    if (chunks < LEAST_CHUNKS) return;
    int splits = 1;
    while (2 * splits <= cluster_limit(gpu) && 2 * splits <= chunks &&
           layout.planned_groups * splits < FILLING_BLOCKS)
        splits *= 2;
    chosen->kernel = KERNEL_PASSES;
    row_tile_record(
        chosen,
        &(row_groups){.threads = THREADS, .unroll = UNROLL, .group = THREADS, .splits = splits});
}

/* Whether a thread should have the registers to read its weights together with its row. The planner
 * gives three vectors only to rows within a warp. Four are worth it where several reductions would
 * come between those reads, and the call takes at most two waves of such threads. */
static bool wants_registers(const row_space *space, const row_layout *layout,
                            const row_groups *groups, const target *gpu) {
    const spec *op = space->call->spec;
    const rowwise_settings *settings = rowwise_of(op);
    if (groups->threads > MAX_THREADS / 2 || layout->transposes) return false;
    const bool has_weights = __builtin_popcount(settings->reduced_inputs) < op->input_count;
    return groups->unroll == 3 ||
           (groups->unroll == 4 && layout->width == 4 && groups->threads <= MAX_THREADS / 4 &&
            settings->count > 1 && has_weights && !layout->ragged && !layout->across &&
            layout->vectors <= 4L * groups->group &&
            layout->planned_groups <= MAX_THREADS * usual_sm_count(gpu) / groups->group);
}

bool rowwise_plan(const call *bound, const target *gpu, plan *made) {
    row_axes axes;
    row_space space;
    (void)rowwise_axes(bound, &axes);
    row_space_build(&space, bound, &axes);

    stream_long_rows(&space, gpu, &made->tile);
    row_layout layout;
    row_groups groups;
    const int held = __builtin_popcount(rowwise_of(bound->spec)->reduced_inputs & ~axes.per_row);
    const row_load load = {.values = held ? held : 1,
                           .brief = rowwise_of(bound->spec)->count == 1,
                           .transposes = true};
    if (!whole_rows_choose(&space, gpu, load, made, &layout, &groups)) return false;
    if (wants_registers(&space, &layout, &groups, gpu)) groups.most_threads = MAX_THREADS / 2;
    if (!rows_add_step(made, &strategies[made->tile.kernel], &space, &layout, &groups))
        return false;
    STEP_CONSTANTS(made, ROWWISE_CONSTANTS, .HELD = made->tile.kernel == KERNEL_HELD);
    rows_add_arrays(made, &space, &layout, &groups);
    return true;
}
