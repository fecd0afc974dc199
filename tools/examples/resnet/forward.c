/* The network: one launch of an op for each layer, with channels last throughout. It is walked once
 * with no memory, to find its kernels and the sizes of its buffers. */
#include "resnet.h"

enum {
    STEM,
    STEM_POOL,
    REDUCE,
    MIDDLE,
    MIDDLE_DOWN,
    EXPAND,
    SHORTCUT,
    SHORTCUT_DOWN,
    FEATURES,
    LOGITS,
    OPS
};
/* A block reads one trunk and writes the other. */
enum { TRUNK_A, TRUNK_B, REDUCED, FILTERED, WORKSPACE, BUFFERS };
enum { MOST_ARGUMENTS = 6 };

static kiln_op *ops[OPS];
static struct {
    void *data;
    size_t bytes;
} buffers[BUFFERS];
static bool prepared;

void load_ops(const char *folder) {
    static const char *const files[OPS] = {[STEM] = "stem.json",
                                           [STEM_POOL] = "stem_pool.json",
                                           [REDUCE] = "reduce.json",
                                           [MIDDLE] = "middle.json",
                                           [MIDDLE_DOWN] = "middle_down.json",
                                           [EXPAND] = "expand.json",
                                           [SHORTCUT] = "shortcut.json",
                                           [SHORTCUT_DOWN] = "shortcut_down.json",
                                           [FEATURES] = "features.json",
                                           [LOGITS] = "logits.json"};
    for (int i = 0; i < OPS; i++)
        check(kiln_op_load(kiln, path_in(folder, files[i]).text, NULL, &ops[i]));
}

static void reserve(int buffer, size_t bytes) {
    if (bytes > buffers[buffer].bytes) buffers[buffer].bytes = bytes;
}

/* Gives the output, which lies in the buffer `into`. `weights` and `skip` may be NULL. */
static kiln_tensor run(int op, int into, kiln_tensor x, const layer *weights,
                       const kiln_tensor *skip) {
    kiln_arg args[MOST_ARGUMENTS] = {KILN_TENSOR("x", &x)};
    size_t count = 1;
    if (weights) args[count++] = (kiln_arg)KILN_TENSOR("weight", &weights->weight);
    if (weights) args[count++] = (kiln_arg)KILN_TENSOR("bias", &weights->bias);
    if (skip) args[count++] = (kiln_arg)KILN_TENSOR("skip", skip);
    kiln_tensor out;
    check(kiln_infer_layout(ops[op], args, count, "out", &out));
    out.data = buffers[into].data;
    args[count++] = (kiln_arg)KILN_TENSOR("out", &out);
    if (!prepared) {
        size_t scratch_bytes;
        check(kiln_prepare(ops[op], args, count, &scratch_bytes));
        reserve(WORKSPACE, scratch_bytes);
        reserve(into, kiln_tensor_bytes(&out));
        return out;
    }
    /* A workspace spares a graph the allocations, which would part kernels that could overlap. */
    const kiln_tensor workspace =
        tensor_at(buffers[WORKSPACE].data, KILN_U8, SHAPE((int64_t)buffers[WORKSPACE].bytes));
    args[count++] = (kiln_arg)KILN_TENSOR("workspace", &workspace);
    check(kiln_launch(ops[op], args, count, stream));
    return out;
}

kiln_tensor forward(const model *m, kiln_tensor images) {
    kiln_tensor x = run(STEM, TRUNK_B, images, &m->stem, NULL);
    x = run(STEM_POOL, TRUNK_A, x, NULL, NULL);
    for (int i = 0; i < m->block_count; i++) {
        const block *b = &m->blocks[i];
        kiln_tensor y = run(REDUCE, REDUCED, x, &b->reduce, NULL);
        y = run(b->halves ? MIDDLE_DOWN : MIDDLE, FILTERED, y, &b->middle, NULL);
        if (b->has_shortcut)
            x = run(b->halves ? SHORTCUT_DOWN : SHORTCUT, REDUCED, x, &b->shortcut, NULL);
        x = run(EXPAND, i % 2 ? TRUNK_A : TRUNK_B, y, &b->expand, &x);
    }
    return run(LOGITS, FILTERED, run(FEATURES, REDUCED, x, NULL, NULL), &m->classifier, NULL);
}

void prepare(const model *m, kiln_tensor images) {
    forward(m, images);
    for (int i = 0; i < BUFFERS && !only_compiles(); i++)
        check(kiln_alloc(kiln, buffers[i].bytes, &buffers[i].data));
    prepared = true;
}
