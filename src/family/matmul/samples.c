#include "family/matmul/fusion.h"
#include "family/matmul/routing.h"

typedef struct product_sample {
    int64_t m, n, k;
    int64_t batch_tiles, b_batch;  /* 0: no such axis */
    bool flip_a, flip_b, flip_out; /* stored the other way round */
    int pad, offset;               /* elements after each row, and before the first */
    bool no_bias;
    /* For a routed op. Without `routing`, its values are made up later. */
    int64_t groups, top;
    bool x_a_slot; /* x has a row for each of a token's experts */
    const double *routing;
    int routing_count;
} product_sample;

static int64_t common_multiple(int64_t a, int64_t b) {
    return max_i64(a / max_i64(common_divisor(a, b), 1) * b, 1);
}

static int64_t whole_tiles(int64_t extent, int64_t a, int64_t b) {
    const int64_t span = common_multiple(a, b);
    return divide_up(extent, span) * span;
}

static void give_shape(const sampler *from, workload *sample, int index, const kiln_tensor *logical,
                       bool flip, const product_sample *sizes) {
    kiln_tensor physical;
    const tiling *storage = &matmul_of(from->spec)->tilings[index];
    if (tiling_physical(storage, logical, &physical) != KILN_OK) physical = *logical;
    if (index <= B)
        physical.shape[physical.rank - 1] /= codes_a_byte(&matmul_of(from->spec)->quantized[index]);
    kiln_tensor *tensor = workload_shape(sample, from->spec, index, physical.rank, physical.shape);
    if (sizes->pad) bend_pad(tensor, sizes->pad);
    if (flip && !sizes->pad && tensor->rank > 1) bend_transpose(tensor);
    workload_misalign(tensor, sizes->offset);
}

static void give_companions(const sampler *from, workload *sample, int side,
                            const kiln_tensor *factor, bool flip, const product_sample *sizes) {
    const quantization *of = &matmul_of(from->spec)->quantized[side];
    for (int companion = 0; companion < COMPANION_END; companion++) {
        if (!of->tensors[companion]) continue;
        const kiln_tensor shape = companion_shape(of, companion, factor);
        give_shape(from, sample, of->tensors[companion], &shape, flip, sizes);
    }
}

/* Large products have a real model's heads. Of the small ones, some have an odd count of pairs. */
static int64_t sample_head_size(int64_t n) { return n >= 1024 ? 128 : n % 3 ? 24 : 6; }

static void give_rotary(const sampler *from, workload *sample, const kiln_tensor *out,
                        const product_sample *sizes) {
    enum { PAGE_SIZE = 16 };
    const spec *op = from->spec;
    const int first = matmul_of(op)->rotary;
    const int64_t size = sample_head_size(sizes->n), heads = out->shape[out->rank - 1] / size;
    kiln_tensor pairs = *out;
    pairs.shape[pairs.rank - 1] = size / 2;
    give_shape(from, sample, first + COS, &pairs, sizes->flip_a, sizes);
    give_shape(from, sample, first + SIN, &pairs, false, sizes);
    kiln_tensor *slots = workload_shape(sample, op, first + SLOTS, out->rank - 1, out->shape);
    if (sizes->no_bias) slots->dtype = KILN_I32;
    const int64_t pages = kiln_tensor_count(slots) / PAGE_SIZE + 2, kv_heads = (heads + 3) / 6;
    const kiln_tensor cache = {.rank = CACHE_RANK, .shape = {pages, PAGE_SIZE, 2, kv_heads, size}};
    give_shape(from, sample, cache_index(op), &cache, sizes->flip_out, sizes);
    if (matmul_of(op)->head_norm)
        workload_shape(sample, op, first + HEAD_NORM_WEIGHT, 2,
                       (int64_t[]){heads - kv_heads, size});
}

/* An epilogue's first input is a row, as a bias is, and the others are whole. */
static void offer_shapes(sampler *from, const product_sample *sizes, const kiln_tensor *a,
                         kiln_tensor b, const kiln_tensor *out) {
    const spec *op = from->spec;
    const matmul_settings *settings = matmul_of(op);
    const int bias = bias_index(op);
    b.shape[b.rank - 2] <<= settings->gated;
    workload sample;
    sample_start(from, &sample);
    give_shape(from, &sample, A, a, sizes->flip_a, sizes);
    give_shape(from, &sample, B, &b, sizes->flip_b, sizes);
    give_shape(from, &sample, op->input_count, out, sizes->flip_out, sizes);
    give_companions(from, &sample, A, a, sizes->flip_a, sizes);
    give_companions(from, &sample, B, &b, sizes->flip_b, sizes);
    if (settings->linear && !sizes->no_bias) workload_shape(&sample, op, bias, b.rank - 1, b.shape);
    for (int i = bias + settings->linear; i < settings->first_companion; i++) {
        const int own = i == bias ? 1 : out->rank;
        workload_shape(&sample, op, i, own, out->shape + out->rank - own);
    }
    if (settings->norm_weight)
        workload_shape(&sample, op, settings->norm_weight, 1, &a->shape[a->rank - 1]);
    if (settings->rotary) give_rotary(from, &sample, out, sizes);
    if (settings->routing) {
        const int64_t starts = sizes->groups + 1;
        kiln_tensor *routing = workload_shape(&sample, op, ROUTING, out->rank - 1,
                                              settings->routing == BY_IDS ? out->shape : &starts);
        if (sizes->no_bias) routing->dtype = KILN_I32;
        if (sizes->pad) bend_spread(routing);
        sample.values[ROUTING] = sizes->routing;
        sample.value_counts[ROUTING] = sizes->routing_count;
    }
    sample_offer(from, &sample);
}

static void offer_routed(sampler *from, product_sample sizes) {
    const matmul_settings *settings = matmul_of(from->spec);
    const int64_t k = whole_tiles(sizes.k, codes_a_byte(&settings->quantized[A]),
                                  codes_a_byte(&settings->quantized[B]));
    const kiln_tensor b = {.rank = 3, .shape = {sizes.groups, sizes.n, k}};
    kiln_tensor a = {.rank = 2, .shape = {sizes.m, k}},
                out = {.rank = 2, .shape = {sizes.m, sizes.n}};
    if (settings->routing == BY_IDS) {
        const int64_t tokens = divide_up(sizes.m, sizes.top);
        a = (kiln_tensor){.rank = 3, .shape = {tokens, sizes.x_a_slot ? sizes.top : 1, k}};
        out = (kiln_tensor){.rank = 3, .shape = {tokens, sizes.top, sizes.n}};
    }
    offer_shapes(from, &sizes, &a, b, &out);
}

/* Gives a small call five groups. In turn, the rows are spread at random; or unevenly, with empty
 * groups and rows in none; or all in one group. */
static void offer_awkwardly_routed(sampler *from, product_sample sizes) {
    enum { GROUPS = 5 };
    static const double uneven_ids[] = {3, NO_GROUP, 3, 0, 3, 4, 3};
    const int64_t m = sizes.m, first = m / 9, second = m / 5, third = m - m / 4, end = m - m / 7;
    const double uneven_starts[GROUPS + 1] = {(double)first,  (double)second, (double)second,
                                              (double)second, (double)third,  (double)end};
    const double lone_starts[GROUPS + 1] = {0, 0, 0, 0, (double)m, (double)m};
    const bool by_ids = matmul_of(from->spec)->routing == BY_IDS, uneven = from->serial % 3 == 1;
    sizes.groups = GROUPS;
    sizes.top = 1 + from->serial / 3 % 3;
    sizes.x_a_slot = from->serial % 2;
    if (from->serial % 3 > 0) {
        sizes.routing = by_ids ? uneven_ids : uneven ? uneven_starts : lone_starts;
        sizes.routing_count = !by_ids ? GROUPS + 1 : uneven ? (int)COUNT_OF(uneven_ids) : 1;
    }
    offer_routed(from, sizes);
}

/* Extents are rounded up to whole tiles, and there are as many batch axes as any tiling covers. */
static void offer_unrouted(sampler *from, product_sample sizes) {
    const spec *op = from->spec;
    const matmul_settings *settings = matmul_of(op);
    const int last = op->input_count;
    const tiling *of_a = &settings->tilings[A], *of_b = &settings->tilings[B],
                 *of_out = &settings->tilings[last];
    const int k_in_b = settings->linear ? 1 : 2;
    const int64_t head_size = sample_head_size(sizes.n);
    const int rank = (int)max_i64(max_i64(of_a->axes, of_out->axes),
                                  max_i64(of_b->axes, sizes.batch_tiles || sizes.b_batch ? 3 : 2));
    kiln_tensor a = {.rank = rank}, b = {.rank = settings->linear ? 2 : rank}, out = a;
    for (int axis = 0; axis < rank - 2; axis++) {
        const int from_end = rank - axis;
        const int64_t span_a = tiling_span(of_a, from_end), span_b = tiling_span(of_b, from_end);
        const int64_t own_a = from_end == 3 ? sizes.batch_tiles : 1,
                      own_b = from_end == 3 ? sizes.b_batch : 1;
        out.shape[axis] =
            whole_tiles(max_i64(max_i64(own_a, own_b), 1), common_multiple(span_a, span_b),
                        tiling_span(of_out, from_end));
        const bool shared_a = own_a <= 1 && own_b > 1 && span_a == 1 && !settings->linear;
        a.shape[axis] = shared_a ? 1 : out.shape[axis];
        b.shape[axis] = own_b <= 1 && span_b == 1 ? 1 : out.shape[axis];
    }
    a.shape[rank - 2] = out.shape[rank - 2] =
        whole_tiles(sizes.m, tiling_span(of_a, 2), tiling_span(of_out, 2));
    a.shape[rank - 1] = b.shape[b.rank - k_in_b] = whole_tiles(
        sizes.k, common_multiple(tiling_span(of_a, 1), codes_a_byte(&settings->quantized[A])),
        common_multiple(tiling_span(of_b, k_in_b), codes_a_byte(&settings->quantized[B])));
    out.shape[rank - 1] = b.shape[b.rank - 3 + k_in_b] =
        settings->rotary
            ? max_i64(sizes.n / head_size, 3) * head_size
            : whole_tiles(sizes.n, tiling_span(of_b, 3 - k_in_b), tiling_span(of_out, 1));
    offer_shapes(from, &sizes, &a, b, &out);
}

static void offer(sampler *from, product_sample sizes) {
    (matmul_of(from->spec)->routing ? offer_awkwardly_routed : offer_unrouted)(from, sizes);
}

void matmul_typical(sampler *from) {
    if (matmul_of(from->spec)->routing)
        offer_routed(from,
                     (product_sample){.m = 16384, .n = 2048, .k = 2048, .groups = 32, .top = 4});
    else
        offer(from, (product_sample){.m = 4096, .n = 4096, .k = 4096});
}

/* Experts seldom have a bias. The rows that a group has on average decide the kernel. */
static void routed_usual(sampler *from) {
    for (int64_t rows = 4; rows <= 65536; rows *= 4)
        offer_routed(from,
                     (product_sample){
                         .m = rows, .n = 2048, .k = 2048, .groups = 32, .top = 4, .no_bias = true});
    matmul_typical(from);
}

void matmul_usual(sampler *from) {
    /* With one row, the depth of a k-block depends on n and k. Narrow products split k. */
    static const int64_t sizes[][3] = {{1, 512, 512},     {1, 4096, 4096},   {1, 3072, 4096},
                                       {1, 2048, 8192},   {1, 16384, 4096},  {4, 512, 16384},
                                       {32, 256, 4096},   {16, 4096, 4096},  {128, 4096, 4096},
                                       {512, 4096, 4096}, {4096, 4096, 4096}};
    if (matmul_of(from->spec)->routing) {
        routed_usual(from);
        return;
    }
    const bool linear = matmul_of(from->spec)->linear;
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        for (int other = 0; other < 2; other++)
            offer(from, (product_sample){.m = sizes[i][0],
                                         .n = sizes[i][1],
                                         .k = sizes[i][2],
                                         .flip_b = other && !linear,
                                         .no_bias = other});
}

void matmul_awkward(sampler *from) {
    static const product_sample samples[] = {
        {.m = 0, .n = 8, .k = 8},
        {.m = 8, .n = 0, .k = 8},
        {.m = 5, .n = 7, .k = 0},
        {.m = 1, .n = 1, .k = 1},
        {.m = 1, .n = 200, .k = 520, .flip_b = true},
        {.m = 1, .n = 200, .k = 520},
        {.m = 15, .n = 72, .k = 1032, .no_bias = true},
        {.m = 200, .n = 3, .k = 264},
        {.m = 31, .n = 37, .k = 41},
        {.m = 127, .n = 129, .k = 72},
        {.m = 129, .n = 127, .k = 136, .flip_b = true},
        {.m = 136, .n = 264, .k = 200},
        {.m = 136, .n = 72, .k = 63, .flip_a = true, .no_bias = true},
        {.m = 72, .n = 136, .k = 128, .flip_b = true, .flip_out = true},
        {.m = 161, .n = 163, .k = 167},
        {.m = 65, .n = 66, .k = 67, .pad = 5},
        {.m = 40, .n = 48, .k = 56, .offset = 1},
        {.m = 24, .n = 40, .k = 4104},
        {.m = 33, .n = 24, .k = 40, .batch_tiles = 3, .b_batch = 3},
        {.m = 33, .n = 24, .k = 40, .batch_tiles = 3, .b_batch = 1},
        {.m = 33, .n = 24, .k = 40, .batch_tiles = 1, .b_batch = 3},
    };
    for (size_t i = 0; i < COUNT_OF(samples); i++) offer(from, samples[i]);

    /* Rows of codes are whole vectors only when k is a multiple of 32. */
    static const product_sample aligned[] = {
        {.m = 1, .n = 136, .k = 1184},
        {.m = 7, .n = 40, .k = 2048, .no_bias = true},
        {.m = 13, .n = 150, .k = 416},
        {.m = 70, .n = 136, .k = 352},
        {.m = 136, .n = 72, .k = 256, .flip_out = true, .no_bias = true},
    };
    for (size_t i = 0; i < COUNT_OF(aligned) && has_quantized_factor(from->spec); i++) {
        product_sample sizes = aligned[i];
        sizes.flip_b = !matmul_of(from->spec)->linear;
        offer(from, sizes);
    }

    if (from->spec->operands[B].constant && !matmul_of(from->spec)->routing)
        offer(from, (product_sample){
                        .m = 1, .n = 41, .k = 4352, .flip_b = !matmul_of(from->spec)->linear});

    /* Bad as starts and as ids; then no group at all, and more than route.cu has threads; then
     * rows too few to sort. */
    static const double bad[] = {0, 2, -7, 1, 40};
    static const product_sample routed[] = {
        {.m = 20, .n = 24, .k = 32, .groups = 4, .top = 2, .routing = bad, .routing_count = 5},
        {.m = 6, .n = 8, .k = 32, .groups = 0, .top = 2},
        {.m = 12, .n = 8, .k = 32, .groups = ROUTE_THREADS + 90, .top = 3, .no_bias = true},
        {.m = 6, .n = 9, .k = 2304, .groups = 12, .top = 3, .routing = bad, .routing_count = 5},
    };
    for (size_t i = 0; i < COUNT_OF(routed) && matmul_of(from->spec)->routing; i++)
        offer_routed(from, routed[i]);
}
