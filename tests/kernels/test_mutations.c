/* The checks can fail: each row breaks a template on purpose, and the emulator must notice. */
#include "codegen/source.h"
#include "emulator.h"
#include "family/family.h"
#include "harness.h"
#include "verify/verify.h"

typedef struct mutation {
    const char *name;
    const char *spec, *overrides;
    const char *from, *to;
    const char *symptom; /* words of the failure */
} mutation;

#define BOUNDS "out of bounds"
#define WRONG "the reference gives"
#define CAUSAL_HALVES "{'dtypes': ['f16'], 'causal': true, 'tile': {'kernel': 'decode'}}"
#define FEW_QUANTIZED_ROWS                                                                         \
    "{'dtypes': ['f16'], 'tile': {'kernel': 'few_rows', 'n': 32, 'k': 256, 'split_k': 1},"         \
    " 'quantized': {'weight': {'format': 'u4', 'block': [1, 32], 'zero': true}}}"
#define HOPPER_PRODUCT                                                                             \
    "{'dtypes': ['f16'], 'tile': {'m': 128, 'n': 256, 'cluster': 1, 'split_k': 1}}"
#define HOPPER_FP8                                                                                 \
    "{'dtypes': ['f32'], 'tile': {'kernel': 'wgmma', 'm': 64, 'n': 64, 'split_k': 1},"             \
    " 'quantized': {'x': {'format': 'f8_e4m3'}, 'weight': {'format': 'f8_e4m3'}}}"
#define HOPPER_U4                                                                                  \
    "{'dtypes': ['f16'], 'tile': {'kernel': 'wgmma', 'm': 16, 'n': 64, 'split_k': 1},"             \
    " 'quantized': {'weight': {'format': 'u4', 'block': [1, 128], 'zero': true}}}"
#define PAGED_HALVES "{'dtypes': ['f16']}"
#define HOPPER_ATTENTION "{'dtypes': ['f16'], 'tile': {'kernel': 'wgmma', 'q': 128, 'splits': 1}}"

static const mutation mutations[] = {
    {"a stream passes its end", "add", NULL, "if (first < vectors)", "if (first <= vectors)",
     BOUNDS},
    {"a stream drops an element of its tail", "add", NULL, "i < int(p.head_tail)",
     "i < int(p.head_tail) - 1", WRONG},
    {"a transpose passes its edge", "add", NULL, "top + at.y < Index", "top + at.y <= Index",
     BOUNDS},
    {"a transpose lacks its barrier", "add", NULL, "__syncthreads();\n\n#pragma", "\n#pragma",
     WRONG},
    {"a window takes padding for input", "conv", "{'dtypes': ['f32'], 'padding': 1}",
     "inside &= is_inside<I>(p, places[r] + tap.place)", "inside &= true", BOUNDS},
    {"a depthwise run passes its row's end", "conv", "{'dtypes': ['f32'], 'groups': 16}",
     "if (column + i < width)", "if (column + i <= width)", WRONG},
    {"an id may equal the row count", "embedding", NULL, "u64(id) < u64(p.rows)",
     "u64(id) <= u64(p.rows)", BOUNDS},
    {"codes follow from a scale before it is rounded", "quantize_int8",
     "{'dtypes': ['f32'], 'scale_dtype': 'bf16'}", "? 1 : scale_value(scale)",
     "? 1 : scale_for<f32>(range)", WRONG},
    {"a block's range leaves out half of its lanes", "rms_norm_quantize_fp8",
     "{'dtypes': ['f32'], 'block': [1, 16]}", "1, LANES);", "1, LANES / 2);", WRONG},
    {"a row takes a vector too many", "sum", NULL, "WHOLE || vector < vectors",
     "WHOLE || vector <= vectors", ""},
    {"a variance leaves out the gaps between its parts' means", "group_norm", "{'dtypes': ['f32']}",
     "fma(gap * of_a, gap * of_b, within)", "within", WRONG},
    {"a row drops its tail", "sum", NULL, "first < tail});", "first < tail - 1});", WRONG},
    {"padding is not the identity", "prod", NULL, "at.inside ? run : identity",
     "at.inside ? run : 0", WRONG},
    {"a window passes the end of its table", "pad", "{'dtypes': ['f16']}",
     "high <= TableOffset(table[2].whole)", "true", BOUNDS},
    {"a vector spans both halves of a rotation", "rotary", "{'dtypes': ['f16']}",
     "return memo.regular;", "return true;", WRONG},
    {"a tile runs on into the next group", "grouped_linear", "{'dtypes': ['f16']}",
     "ROUTED ? tile.group_end : Index(p.m)", "Index(p.m)", WRONG},
    {"a gate is taken from the wrong half", "moe_linear", "{'dtypes': ['f16'], 'gated': true}",
     "(row & 1) * out_columns(p)", "(~row & 1) * out_columns(p)", WRONG},
    {"gathered rows lack their proxy fence", "moe_linear", HOPPER_PRODUCT,
     "cp_async_wait<0>(), fence_proxy_async();", "cp_async_wait<0>();", "fence"},
    {"a scan looks back at itself", "cumsum", NULL, "reader, end, row.group",
     "reader, end + 2, row.group", "no earlier block has written"},
    {"a sort's pass does not count its blocks", "sort", NULL,
     "atomic_add_acq_rel(tile.totals(pass + 1) + DIGITS, 1)", "{}", "earlier blocks do not reach"},
    {"a pool takes a column of the padding", "avg_pool", "{'kernel_size': 3, 'padding': 1}",
     "only_if(nearest == column)", "only_if(true)", WRONG},
    {"a split window takes a tap past its end", "avg_pool",
     "{'kernel_size': 3, 'padding': 1, 'tile': {'kernel': 'split'}}", "inside &= place < ends[a]",
     "inside &= place <= ends[a]", WRONG},
    {"a selection's bound is one too early", "top_k", "{'k': 9}", "shared.firsts[k - 1]",
     "shared.firsts[k - 2]", ""},
    {"a radix sort looks back past a running count", "sort", NULL,
     "if (words[i] >= tag(pass, true)) return sum;", "if (i == tile) return sum;", BOUNDS},
    {"top-p keeps a token too few", "sample", NULL, "is_in_nucleus(cut, kept)",
     "is_in_nucleus({cut.logit, cut.id + 1}, kept)", WRONG},
    {"a draw's bound is too low", "sample", NULL, "(127 + 32 + 0.01f)", "(127 + 30 + 0.01f)",
     WRONG},
    {"a tie goes to the later index", "argmax", NULL, "a.index < b.index", "a.index > b.index",
     WRONG},
    {"any always holds", "any", NULL, "return value != 0;", "return 1;", WRONG},
    {"a merge lacks its barrier", "sum", NULL, "= value;\n            __syncthreads();", "= value;",
     WRONG},
    {"a cluster's merge acquires at block scope", "softmax",
     "{'tile': {'threads': 64, 'splits': 2}}", "mbarrier_wait_cluster(barrier, turn",
     "mbarrier_wait(barrier, turn", "cluster scope"},
    {"softmax counts padding", "softmax", NULL, "if (at.inside) own[r].sum", "own[r].sum", WRONG},
    {"softmax is off by 1e-5", "softmax", NULL, "exponentials.at[lane] * factor",
     "exponentials.at[lane] * 1.00001f * factor", WRONG},
    {"causal sees one key more", "softmax", "{'causal': true}", "p.diagonal + 1", "p.diagonal + 2",
     WRONG},
    {"a mean divides by one less", "layer_norm", NULL, "(own), row.rows.length)",
     "(own), row.rows.length - (row.rows.length > 1000))", WRONG},
    {"a block leaves before its cluster is done with it", "linear",
     "{'dtypes': ['f16'], 'tile': {'m': 64, 'n': 64, 'cluster': 2, 'split_k': 1}}",
     "CLUSTER > 1 && stage < STAGES", "false", "a block that has left"},
    {"a shifted row forgets the subtile before", "linear",
     "{'dtypes': ['f16'], 'tile': {'m': 64, 'n': 128, 'cluster': 1, 'split_k': 1}}",
     "!starts ? before : buffer", "!starts ? buffer : buffer", WRONG},
    {"a kernel does not wait for the grid before", "add", NULL, "    pdl_wait();", "",
     "before pdl_wait"},
    {"a loader does not wait for the grid before", "linear", HOPPER_PRODUCT,
     "_map(p);\n        pdl_sync();", "_map(p);", "before pdl_wait"},
    {"a weight that is not constant is read early", "linear",
     "{'dtypes': ['f16'], 'tile': {'kernel': 'few_rows'}}", "if constexpr (EARLY) b.fetch",
     "b.fetch", "before pdl_wait"},
    {"gemv keeps the sums past the end of k", "linear",
     "{'dtypes': ['f16'], 'constant_weight': true}", "if (unit.is_inside(p)) terms", "terms",
     WRONG},
    {"scales are read before they land", "linear", FEW_QUANTIZED_ROWS,
     "cp_async_wait<STAGES - 2>();", "cp_async_wait<STAGES - 1>();", WRONG},
    {"a fraction of a zero point is dropped", "linear", FEW_QUANTIZED_ROWS, "if (any_offset)",
     "if (false)", WRONG},
    {"sums of fp8 are never promoted", "linear", HOPPER_FP8, "PartialScales<FIRST> own;",
     "wgmma_wait<0>();" /* the group again, on top of the sum so far */
     "for (int i = 0; i < WGMMA_N / 2; i++) partial[i] = accum[0][i], accum[0][i] = 0;"
     "wgmma_fence();"
     "for (int i = 0; i < 8; i += 2)"
     "    Wgmma<WGMMA_N, Stored<A>, Stored<B>, 1, 1>::mma_async(partial, a + i, b + i, 1);"
     "wgmma_commit();"
     "PartialScales<FIRST> own;",
     WRONG},
    {"fragments are decoded over those of a wgmma in flight", "linear", HOPPER_U4,
     "if constexpr (PROMOTES && !STARTS) wgmma_wait<1>();", "", "in flight"},
    {"wgmma drops the fraction of a zero point", "linear", HOPPER_U4, "seen |= offset != 0;", "",
     WRONG},
    {"a product's TMA store lacks its proxy fence", "linear", HOPPER_PRODUCT,
     "    fence_proxy_async();", "", "no proxy fence"},
    {"a warp stores lines that the others have not written", "linear",
     "{'dtypes': ['f16'], 'tile': {'m': 80, 'n': 128, 'cluster': 1, 'split_k': 1}}",
     "fence_proxy_async();\n            warpgroup_sync();", "fence_proxy_async();",
     "no proxy fence"},
    {"only one lane fences for attention's TMA store", "attention", HOPPER_ATTENTION,
     "fence_proxy_async();\n        __syncwarp();\n        if (elect_one())",
     "if (elect_one()) fence_proxy_async(); __syncwarp(); if (elect_one())", "no proxy fence"},
    {"a main loop lacks its wgmma fence", "linear", HOPPER_PRODUCT, "    wgmma_fence();", "",
     "no wgmma_fence"},
    {"attention's values lack their wgmma fence", "attention", HOPPER_ATTENTION,
     "TILE_KV * LINE_BYTES);\n        wgmma_fence();", "TILE_KV * LINE_BYTES);", "no wgmma_fence"},
    {"consumers take more registers than were given up", "linear", HOPPER_PRODUCT,
     "setmaxnreg_inc<REGISTERS>", "setmaxnreg_inc<REGISTERS + 8>", "registers that never come"},
    {"a producer keeps its registers", "attention", HOPPER_ATTENTION,
     "setmaxnreg_dec<wgmma_producer_registers(TILE_Q, GATHERS), SM_BLOCKS>()", "(void)0",
     "registers that never come"},
    {"a producer keeps too few registers", "linear", HOPPER_PRODUCT,
     "setmaxnreg_dec<PRODUCER_REGISTERS>", "setmaxnreg_dec<16>", "impossible registers"},
    {"a TMA store's buffer is reused too soon", "linear", HOPPER_PRODUCT,
     "tma_store_wait<BUFFERS - 1>", "tma_store_wait<BUFFERS>", WRONG},
    {"a query sees one key more", "attention", CAUSAL_HALVES, "column >= end(r) - own",
     "column > end(r) - own", WRONG},
    {"a window is one key longer", "attention", CAUSAL_HALVES, "ends[r] - own - window",
     "ends[r] - own - window - 1", WRONG},
    {"keys below 0 are read", "attention", CAUSAL_HALVES, "key >= -pass * APART", "true", BOUNDS},
    {"a large score is not subtracted first", "attention", CAUSAL_HALVES,
     "fabs(shift[ROWS - 1])) > 1024", "fabs(shift[ROWS - 1])) > 3e38f", WRONG},
    {"f32 attention drops the low parts", "attention", "{'dtypes': ['f32']}",
     "bit_cast<u32>(x - bit_cast<f32>(parts.high.at[i]))", "0", WRONG},
    {"a staged mask is read before it arrives", "attention", HOPPER_ATTENTION,
     "cp_async_wait<0>();\n            __syncwarp();", "", WRONG},
    {"a staged mask is copied past its end", "attention", HOPPER_ATTENTION,
     "from + BYTES + VECTOR_BYTES <= end", "from + BYTES <= end", BOUNDS},
    {"a page may equal the count of pages", "paged_attention", PAGED_HALVES, "page >= p.kv_extent",
     "page > p.kv_extent", ""},
    {"a length past the page table is believed", "paged_attention", PAGED_HALVES,
     "within(length, 0, room)", "greater(length, 0)", ""},
    {"gathered keys lack their proxy fence", "paged_attention", PAGED_HALVES,
     "(slabs);\n        fence_proxy_async();", "(slabs);", "no proxy fence"},
    {"each split has partials of its own", "paged_attention", PAGED_HALVES,
     "(place - own.item.split)", "place", WRONG},
    {"TMA stores rows of the next sequence", "paged_attention", PAGED_HALVES, "Q_STARTS && !row_at",
     "false && !row_at", WRONG},
    {"attention is off by 2%", "attention", CAUSAL_HALVES, "mean = sum * factor",
     "mean = sum * factor * 1.02f", WRONG},
};

typedef struct hunt {
    const mutation *row;
    verifier run;
} hunt;

static bool is_mutated(const hunt *self, const workload *shapes) {
    kiln_op *op = self->run.op;
    call bound;
    plan steps;
    text sources = {0};
    assert_ok(call_bind_workload(op->spec, shapes, &bound));
    op_plan(op, &bound, &steps);
    for (int s = 0; s < steps.step_count; s++)
        assert_ok(source_generate(op->spec, &steps.steps[s].kernel, &sources));
    const bool found = strstr(text_string(&sources), self->row->from) != NULL;
    text_free(&sources);
    return found;
}

static kiln_status verify_if_mutated(void *user, const workload *shapes) {
    hunt *self = user;
    if (is_mutated(self, shapes)) return verify_workload(&self->run, shapes);
    self->run.result.calls++; /* which seeds the next call's data, as in `kiln verify` */
    return KILN_OK;
}

static void is_caught(void **state) {
    const mutation *row = *state;
    kiln_context *context;
    assert_ok(emulator_open(90, NULL, &context));
    kiln_op *op = load_op(context, row->spec, row->overrides);
    emulator_mutate(row->from, row->to);
    sampler from = {.spec = op->spec,
                    .dtype = default_dtype(op->spec, op->spec->dtypes),
                    .gpu = &context->device->target,
                    .visit = verify_if_mutated,
                    .user = &(hunt){row, {.op = op, .seed = 1, .guard_bytes = 256}}};
    const kiln_status status = sample_each(&from, SAMPLE_AWKWARD);
    assert_true(status == KILN_ERROR_MISMATCH || status == KILN_ERROR_DRIVER);
    assert_contains(kiln_last_error(), row->symptom);
    kiln_op_free(op);
    kiln_close(context);
}

int main(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    struct CMUnitTest tests[COUNT_OF(mutations)];
    for (size_t i = 0; i < COUNT_OF(mutations); i++)
        tests[i] =
            (struct CMUnitTest){mutations[i].name, is_caught, NULL, NULL, (void *)&mutations[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
