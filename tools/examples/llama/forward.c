/* One step of the model, over any mix of prompts and new tokens. */
#include "engine.h"

#include <string.h>

static const model *m;
static const limits *most;
/* By layer: [pages, page size, key heads then value heads, head size]. */
static kiln_tensor *caches;

/* Flat, with room for the largest step. The residual stream is in `sum` between layers, and in
 * `middle` within one. */
static struct {
    kiln_tensor sum, middle, normed, qkv, attended, gate_up, inner, last, cosines, sines;
    kiln_tensor router, best, expert_ids, total, each;
    kiln_tensor reordered, codes, scales;
    kiln_tensor scored_logits, targets, losses;
} room;

static kiln_tensor view(kiln_tensor flat, int rank, const int64_t *shape) {
    return tensor_at(flat.data, flat.dtype, rank, shape);
}

static kiln_tensor by_token(kiln_dtype dtype, int64_t columns) {
    return device_tensor(dtype, SHAPE(most->chunk * columns));
}

void start_forward(const model *loaded, const limits *given) {
    m = loaded, most = given;
    caches = allocate((size_t)m->layer_count, sizeof *caches);
    for (int64_t i = 0; i < m->layer_count; i++)
        caches[i] = device_tensor(
            m->cache_dtype, SHAPE(most->pages, most->page_size, 2 * m->kv_heads, m->head_size));
    const int64_t top = m->experts_per_token, attended = m->heads * m->head_size;
    const int64_t inner = greater(m->inner_width, top * m->expert_width);
    const int64_t widest = greater(inner, greater(attended, m->width));
    room.sum = by_token(m->dtype, m->width);
    room.middle = by_token(m->dtype, m->width);
    room.normed = by_token(m->dtype, m->width);
    room.qkv = by_token(m->dtype, attended + 2 * m->kv_heads * m->head_size);
    room.attended = by_token(m->dtype, attended);
    room.gate_up = by_token(m->dtype, m->has_unfused ? 2 * m->inner_width : 0);
    room.inner = by_token(m->dtype, inner);
    room.last = device_tensor(m->dtype, SHAPE(most->batch * m->width));
    room.cosines = by_token(KILN_F32, m->head_size / 2);
    room.sines = by_token(KILN_F32, m->head_size / 2);
    room.router = by_token(KILN_F32, m->experts);
    room.best = by_token(KILN_F32, top);
    room.expert_ids = by_token(KILN_I64, top);
    room.total = by_token(KILN_F32, 1);
    room.each = by_token(m->dtype, top * m->width);
    room.reordered = by_token(m->dtype, m->has_act_order ? widest : 0);
    room.codes = by_token(KILN_I8, m->quantizes_activations ? widest : 0);
    room.scales =
        by_token(KILN_F32, m->quantizes_activations ? greater(top, 1) * m->most_groups : 0);
}

/* ---- Products ---- */

static kiln_tensor reorder(kiln_tensor x, kiln_tensor order) {
    kiln_tensor index = x;
    index.data = order.data;
    index.dtype = order.dtype;
    memset(index.strides, 0, sizeof index.strides);
    index.strides[x.rank - 1] = 1;
    const kiln_tensor out = view(room.reordered, x.rank, x.shape);
    RUN("gather", T("x", x), T("index", index), T("out", out));
    return out;
}

/* Replaces `x` with its codes, in groups like the weight's, and gives their scales. */
static kiln_tensor quantize(kiln_tensor *x, const matrix *w) {
    const bool integers = w->format.codes == KILN_I8;
    kiln_tensor codes = view(room.codes, x->rank, x->shape), shape = *x;
    if (!integers) codes.dtype = KILN_F8_E4M3;
    shape.shape[x->rank - 1] = w->scale.shape[w->scale.rank - 1];
    const kiln_tensor scale = view(room.scales, x->rank, shape.shape);
    RUN_WITH(integers ? "quantize_int8" : "quantize_fp8",
             format_text("\"block\": [1, %d]", (int)w->format.block[1]).text, T("x", *x),
             T("out", codes), T("scale", scale));
    *x = codes;
    return scale;
}

/* The further fields of a quantised product, where `x` is the type of the activations' codes, if
 * any. */
static text describe(const weight_format *w, kiln_dtype x) {
    if (!w->codes) return (text){""};
    const text of_x = x ? format_text(", \"x\": {\"format\": \"%s\", \"block\": [1, %d]}",
                                      kiln_dtype_name(x), (int)w->block[1])
                        : (text){""};
    return format_text(", \"dtypes\": [\"%s\"], \"quantized\": {\"weight\": {\"format\": \"%s\", "
                       "\"block\": [%d, %d], \"scale_dtype\": \"%s\"%s}%s}",
                       kiln_dtype_name(m->dtype),
                       w->codes == KILN_U8 ? "u4" : kiln_dtype_name(w->codes), (int)w->block[0],
                       (int)w->block[1], kiln_dtype_name(w->scale),
                       w->has_zero ? ", \"zero\": true" : "", of_x.text);
}

/* What a product multiplies: x, after the norm of this weight if there is one. */
typedef struct input {
    kiln_tensor x, norm;
} input;

/* The operands that a spec has beyond those of `linear`. */
typedef struct extras {
    kiln_arg at[5];
    bool has_eps;
} extras;

#define WITH(...) ((extras){.at = {__VA_ARGS__}})

static kiln_tensor normalize(input from) {
    if (!is_present(from.norm)) return from.x;
    const kiln_tensor out = view(room.normed, from.x.rank, from.x.shape);
    RUN("norm.json", T("x", from.x), T("weight", from.norm), KILN_SCALAR("eps", m->eps),
        T("out", out));
    return out;
}

/* The product applies the norm itself, unless another op comes between them. */
static void multiply(const char *spec, const matrix *w, input from, kiln_tensor out, extras more) {
    const bool narrow = m->quantizes_activations && takes_8_bits(w->format);
    if (narrow || is_present(w->order)) from = (input){.x = normalize(from)};
    kiln_tensor x = is_present(w->order) ? reorder(from.x, w->order) : from.x;
    const kiln_tensor x_scale = narrow ? quantize(&x, w) : ABSENT;
    const bool normed = is_present(from.norm);
    const text fields = format_text("\"norm\": \"%s\"%s", normed ? "rms" : "none",
                                    describe(&w->format, narrow ? x.dtype : KILN_NO_DTYPE).text);
    const kiln_arg eps =
        normed || more.has_eps ? (kiln_arg)KILN_SCALAR("eps", m->eps) : (kiln_arg){0};
    RUN_WITH(spec, fields.text, T("x", x), T("x_scale", x_scale), T("norm_weight", from.norm), eps,
             T("weight", w->weight), T("weight_scale", w->scale), T("weight_zero", w->zero),
             T("bias", w->bias), T("out", out), more.at[0], more.at[1], more.at[2], more.at[3],
             more.at[4]);
}

static void project(const char *spec, const projection *p, input from, kiln_tensor out) {
    int64_t first = 0;
    for (const matrix *w = p->parts; w < p->parts + p->count; first += w++->weight.shape[0])
        multiply(spec, w, from, slice(out, 1, first, w->weight.shape[0]), (extras){0});
}

static void add_product(const projection *p, kiln_tensor x, kiln_tensor skip, kiln_tensor out) {
    multiply("residual.json", p->parts, (input){.x = x}, out, WITH(T("skip", skip)));
}

/* ---- Attention ---- */

/* The cosines or sines of a step, which its heads share. */
static kiln_tensor by_pair(kiln_tensor flat, int64_t rows) {
    return view(flat, SHAPE(rows, 1, m->head_size / 2));
}

/* Turns the queries and the keys in place, after Qwen3's norm of each head. */
static void rotate(const decoder_layer *own, kiln_tensor qkv) {
    const int64_t rows = qkv.shape[0], half = m->head_size / 2;
    const kiln_tensor qk = slice(qkv, 1, 0, m->heads + m->kv_heads);
    const kiln_tensor x = slice(qk, 2, 0, half), y = slice(qk, 2, half, half);
    const kiln_tensor c = by_pair(room.cosines, rows), s = by_pair(room.sines, rows);
    if (m->has_head_norms)
        RUN("normed_rotary.json", T("x", x), T("y", y), T("c", c), T("s", s),
            T("x_weight", slice(own->head_norms, 1, 0, half)),
            T("y_weight", slice(own->head_norms, 1, half, half)), KILN_SCALAR("eps", m->eps),
            T("new_x", x), T("new_y", y));
    else
        RUN("rotary.json", T("x", x), T("y", y), T("c", c), T("s", s), T("new_x", x),
            T("new_y", y));
}

static void store(const step *s, const decoder_layer *own, kiln_tensor cache, kiln_tensor qkv) {
    const kiln_tensor scales = own->cache_scales;
    const bool fp8 = is_present(scales);
    RUN_WITH("store.json", fp8 ? "\"quantized\": {\"table\": {\"format\": \"f8_e4m3\"}}" : "",
             T("ids", s->slots), T("x", slice(qkv, 1, m->heads, 2 * m->kv_heads)),
             T("table", cache), T("table_scale", fp8 ? reshape(scales, SHAPE(-1, 1)) : ABSENT));
}

/* One call does it all, unless the three weights differ in format or the cache is in fp8. */
static void make_qkv(const step *s, const decoder_layer *own, kiln_tensor cache, kiln_tensor sum,
                     kiln_tensor qkv) {
    const int64_t rows = sum.shape[0], half = m->head_size / 2;
    const input from = {sum, own->attention_norm};
    const kiln_tensor flat = reshape(qkv, SHAPE(rows, -1));
    if (own->qkv.count > 1 || is_present(own->cache_scales)) {
        project("normed.json", &own->qkv, from, flat);
        rotate(own, qkv);
        store(s, own, cache, qkv);
        return;
    }
    cache = reshape(cache, SHAPE(most->pages, most->page_size, 2, m->kv_heads, m->head_size));
    multiply(m->has_head_norms ? "normed_qkv.json" : "qkv.json", own->qkv.parts, from, flat,
             (extras){{T("cos", view(room.cosines, SHAPE(rows, half))),
                       T("sin", view(room.sines, SHAPE(rows, half))), T("slots", s->slots),
                       T("cache", cache), T("head_norm_weight", own->head_norms)},
                      .has_eps = m->has_head_norms});
}

/* [..., heads, d] as attention with no pages takes it: [1, heads, length, d]. */
static kiln_tensor as_one_sequence(kiln_tensor x) {
    x = reshape(x, SHAPE(1, -1, x.shape[x.rank - 2], x.shape[x.rank - 1]));
    return permute(x, (int[]){0, 2, 1, 3});
}

static void attend(const step *s, const decoder_layer *own, kiln_tensor cache, kiln_tensor qkv,
                   kiln_tensor out) {
    const int64_t heads = m->kv_heads;
    const kiln_tensor scales = own->cache_scales;
    const bool fp8 = is_present(scales);
    kiln_tensor q = slice(qkv, 1, 0, m->heads);
    kiln_tensor k = slice(cache, 2, 0, heads), v = slice(cache, 2, heads, heads);
    /* A sequence that never has company gets its pages in order. Reading them as one array spares
     * each layer the kernel that schedules a paged call. */
    const bool paged = most->batch > 1 || !s->decodes || most->batch_invariant;
    if (!paged) {
        q = as_one_sequence(q), out = as_one_sequence(out);
        k = as_one_sequence(k), v = as_one_sequence(v);
    }
    RUN_WITH(
        paged ? "paged.json" : "causal.json",
        fp8 ? "\"quantized\": {\"k\": {\"format\": \"f8_e4m3\"}, \"v\": {\"format\": \"f8_e4m3\"}}"
            : "",
        T("q", q), T("k", k), T("v", v), T("kv_lengths", s->lengths),
        T("q_starts", paged ? s->starts : ABSENT), T("page_table", paged ? s->page_table : ABSENT),
        T("k_scale", fp8 ? slice(scales, 0, 0, heads) : ABSENT),
        T("v_scale", fp8 ? slice(scales, 0, heads, heads) : ABSENT),
        KILN_SCALAR("window", own->window), T("out", out));
}

static void add_attention(const step *s, const decoder_layer *own, kiln_tensor cache,
                          kiln_tensor sum, kiln_tensor out) {
    const int64_t rows = sum.shape[0];
    const kiln_tensor qkv = view(room.qkv, SHAPE(rows, m->heads + 2 * m->kv_heads, m->head_size));
    const kiln_tensor attended = view(room.attended, SHAPE(rows, m->heads, m->head_size));
    make_qkv(s, own, cache, sum, qkv);
    attend(s, own, cache, qkv, attended);
    add_product(&own->out, reshape(attended, SHAPE(rows, -1)), sum, out);
}

/* ---- The rest of a layer, and the step ---- */

static void add_mlp(const decoder_layer *own, kiln_tensor sum, kiln_tensor out) {
    const int64_t rows = sum.shape[0], width = m->inner_width;
    const input x = {sum, own->mlp_norm};
    const kiln_tensor inner = view(room.inner, SHAPE(rows, width));
    if (own->gate_up.count == 1) {
        multiply("gated.json", own->gate_up.parts, x, inner, (extras){0});
    } else {
        const kiln_tensor both = view(room.gate_up, SHAPE(rows, 2 * width));
        project("normed.json", &own->gate_up, x, both);
        RUN("swiglu", T("gate", slice(both, 1, 0, width)), T("x", slice(both, 1, width, width)),
            T("out", inner));
    }
    add_product(&own->down, inner, sum, out);
}

static void add_experts(const decoder_layer *own, kiln_tensor sum, kiln_tensor out) {
    const int64_t rows = sum.shape[0], top = m->experts_per_token;
    const kiln_tensor logits = view(room.router, SHAPE(rows, m->experts));
    const kiln_tensor best = view(room.best, SHAPE(rows, top));
    const kiln_tensor ids = view(room.expert_ids, SHAPE(rows, top));
    project("logits.json", &own->router, (input){sum, own->mlp_norm}, logits);
    RUN_WITH("top_k", format_text("\"k\": %d", (int)top).text, T("x", logits), T("values", best),
             T("indices", ids));

    const kiln_tensor inner = view(room.inner, SHAPE(rows, top, m->expert_width));
    const kiln_tensor each = view(room.each, SHAPE(rows, top, m->width));
    multiply("gated_experts.json", own->gate_up.parts,
             (input){reshape(sum, SHAPE(rows, 1, -1)), own->mlp_norm}, inner,
             WITH(T("expert_ids", ids)));
    multiply("experts.json", own->down.parts, (input){.x = inner}, each,
             WITH(T("expert_ids", ids)));

    const bool of_all = !m->normalizes_shares;
    if (of_all) RUN("logsumexp", T("x", logits), T("out", view(room.total, SHAPE(rows))));

    const kiln_tensor chosen = reshape(best, SHAPE(rows, top, 1));
    RUN(of_all ? "mix_of_all.json" : "mix.json", T("x", each), T("logit", chosen),
        T("skip", reshape(sum, SHAPE(rows, 1, -1))),
        T("base", of_all ? view(room.total, SHAPE(rows, 1, 1)) : slice(chosen, 1, 0, 1)),
        T("out", reshape(out, SHAPE(rows, 1, -1))));
}

static void draw(const step *s) {
    RUN("draw.json", T("logits", s->logits), T("seed", s->seeds), T("offset", s->offsets),
        T("temperature", s->temperatures), T("top_k", s->top_ks), T("top_p", s->top_ps),
        T("min_p", s->min_ps), T("out", s->chosen));
    RUN("keep.json", T("chosen", s->chosen), T("position", s->lengths), T("logits", s->logits),
        T("drawn", s->drawn), T("out", s->drawn));
    if (!s->decodes) return;
    RUN("advance.json", T("chosen", s->chosen), T("length", s->lengths),
        T("page_table", s->page_table), KILN_SCALAR("page_size", most->page_size),
        T("token", s->tokens), T("position", s->positions), T("slot", s->slots),
        T("next_length", s->lengths), T("offset", s->offsets));
}

void forward(const step *s) {
    const int64_t rows = s->tokens.shape[0];
    const kiln_tensor sum = view(room.sum, SHAPE(rows, m->width));
    const kiln_tensor middle = view(room.middle, 2, sum.shape);
    RUN("angles.json", T("position", reshape(s->positions, SHAPE(rows, 1, 1))),
        T("frequency", m->frequencies), T("c", by_pair(room.cosines, rows)),
        T("s", by_pair(room.sines, rows)));
    RUN("embedding", T("ids", s->tokens), T("table", m->embedding), T("out", sum));
    for (int64_t i = 0; i < m->layer_count; i++) {
        add_attention(s, &m->layers[i], caches[i], sum, middle);
        (m->layers[i].has_experts ? add_experts : add_mlp)(&m->layers[i], middle, sum);
    }
    const kiln_tensor last =
        s->decodes ? sum : view(room.last, SHAPE(s->lengths.shape[0], m->width));
    if (!s->decodes) RUN("embedding", T("ids", s->last_rows), T("table", sum), T("out", last));
    project("logits.json", &m->unembedding, (input){last, m->norm}, s->logits);
    draw(s);
}

double cross_entropy(int64_t first_row, int64_t count, const int32_t *targets) {
    if (!room.losses.data) {
        room.scored_logits = device_tensor(KILN_F32, SHAPE(SCORED_ROWS * m->vocabulary));
        room.targets = device_tensor(KILN_I32, SHAPE(SCORED_ROWS));
        room.losses = device_tensor(KILN_F32, SHAPE(SCORED_ROWS));
    }
    const kiln_tensor sum = reshape(room.sum, SHAPE(-1, m->width));
    double total = 0;
    for (int64_t done = 0; done < count; done += SCORED_ROWS) {
        const int64_t rows = lesser(count - done, SCORED_ROWS);
        const kiln_tensor logits = view(room.scored_logits, SHAPE(rows, m->vocabulary));
        const kiln_tensor wanted = view(room.targets, SHAPE(rows)),
                          out = view(room.losses, SHAPE(rows));
        upload(wanted, targets + done);
        project("logits.json", &m->unembedding,
                (input){slice(sum, 0, first_row + done, rows), m->norm}, logits);
        RUN("cross_entropy", T("x", logits), T("target", wanted), T("out", out));
        float losses[SCORED_ROWS] = {0};
        download(losses, out);
        for (int64_t i = 0; i < rows; i++) total += losses[i];
    }
    return total;
}
