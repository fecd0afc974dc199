/* Walks a model's layers, and loads each weight by the name that transformers gives it. */
#include "loader.h"

#include <cJSON.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char embedding_name[] = "model.embed_tokens.weight", head_name[] = "lm_head.weight";

/* Some quantisers write a bias of zeros for a layer that has none. */
static void refuse_stray_bias(loader *self, const char *module) {
    const kiln_tensor bias = find_optional(self->weights, module, "bias");
    for (size_t i = 0; i < kiln_tensor_bytes(&bias); i++)
        if (((const char *)bias.data)[i])
            quit("the model has %s.bias, which config.json gives no use", module);
}

static stored_layer find_linear(loader *self, text module, int64_t rows, int64_t columns,
                                bool biased) {
    stored_layer found = {.name = format_text("%s.weight", module.text), .rows = rows};
    if (!self->weights) {
        if (biased) found.bias.dtype = self->model->dtype;
        return found;
    }
    find_layer(self->weights, &self->quantization, module.text, columns, &found);
    if (!biased) {
        refuse_stray_bias(self, module.text);
        return found;
    }
    const text name = format_text("%s.bias", module.text);
    found.bias = find_weight(self->weights, name.text);
    require_unquantized(name.text, found.bias);
    require_shape(name.text, found.bias, SHAPE(rows));
    return found;
}

typedef struct linear {
    const char *name; /* NULL ends a list */
    int64_t rows;
} linear;

static projection load_projection(loader *self, const char *prefix, const linear *list,
                                  int64_t columns, bool biased) {
    projection made = {0};
    stored_layer layers[sizeof made.parts / sizeof *made.parts] = {0};
    int count = 0;
    for (; list[count].name; count++)
        layers[count] = find_linear(self, format_text("%s%s", prefix, list[count].name),
                                    list[count].rows, columns, biased);
    const int together = can_fuse(layers, count) ? count : 1;
    self->model->has_unfused |= together < count;
    for (int i = 0; i < count; i += together)
        made.parts[made.count++] = load_matrix(self, &layers[i], together, columns, true);
    return made;
}

/* A router and the head decide between near ties, so the options never quantise them. */
static projection load_as_stored(loader *self, text module, int64_t rows) {
    const stored_layer layer = find_linear(self, module, rows, self->model->width, false);
    return (projection){1, {load_matrix(self, &layer, 1, self->model->width, false)}};
}

/* Each expert has layers of its own, or else all share one tensor called `joined`. */
static projection load_experts(loader *self, const char *prefix, const linear *list,
                               const char *joined, int64_t columns) {
    const model *m = self->model;
    const int each = list[1].name ? 2 : 1;
    const text name = format_text("%smlp.experts.%s", prefix, joined);
    stored_layer *layers = allocate((size_t)(m->experts * each), sizeof *layers);
    int64_t count = 0;
    if (!self->weights || has_weight(self->weights, name.text)) {
        layers[count++] = (stored_layer){.name = name, .rows = m->experts * each * list->rows};
        if (self->weights) {
            const kiln_tensor stored = find_weight(self->weights, name.text);
            require_unquantized(name.text, stored);
            require_shape(name.text, stored, SHAPE(m->experts, each * list->rows, columns));
            layers->weight = reshape(stored, SHAPE(-1, columns));
        }
    } else {
        for (; count < m->experts * each; count++)
            layers[count] = find_linear(self,
                                        format_text("%smlp.experts.%d.%s", prefix,
                                                    (int)(count / each), list[count % each].name),
                                        list->rows, columns, false);
    }
    if (!can_fuse(layers, count))
        quit("%smlp.experts: want one format for all, and in act-order one g_idx", prefix);
    matrix all = load_matrix(self, layers, count, columns, true);
    free(layers);
    kiln_tensor *const by_row[] = {&all.weight, &all.scale, &all.zero, NULL};
    for (kiln_tensor *const *tensor = by_row; *tensor; tensor++)
        if (is_present(**tensor))
            **tensor = reshape(**tensor, SHAPE(m->experts, -1, (*tensor)->shape[1]));
    return (projection){1, {all}};
}

static kiln_tensor load_norm(loader *self, text module) {
    return load_tensor(self, format_text("%s.weight", module.text).text,
                       device_tensor(self->model->dtype, SHAPE(self->model->width)));
}

/* A row for each head lets one kernel normalise the queries and the keys. */
static kiln_tensor load_head_norms(loader *self, const char *prefix) {
    const model *m = self->model;
    const kiln_tensor norms = device_tensor(m->dtype, SHAPE(m->heads + m->kv_heads, m->head_size));
    for (int64_t i = 0; i < norms.shape[0]; i++)
        load_tensor(
            self, format_text("%sself_attn.%c_norm.weight", prefix, i < m->heads ? 'q' : 'k').text,
            reshape(slice(norms, 0, i, 1), SHAPE(-1)));
    return norms;
}

/* Checkpoints that were calibrated for an fp8 cache have its scales, under one of three names. */
static void find_cache_scales(loader *self, const char *prefix, char which, float *scales) {
    const int64_t heads = self->model->kv_heads;
    const text names[] = {format_text("%sself_attn.%c_scale", prefix, which),
                          format_text("%sself_attn.%c_proj.%c_scale", prefix, which, which),
                          format_text("%sself_attn.kv_scale", prefix)};
    for (int64_t i = 0; i < heads; i++) scales[i] = 1;
    for (size_t i = 0; self->weights && i < sizeof names / sizeof *names; i++) {
        if (!has_weight(self->weights, names[i].text)) continue;
        kiln_tensor stored = reshape(find_weight(self->weights, names[i].text), SHAPE(-1));
        if (stored.shape[0] == 1) stored.shape[0] = heads, stored.strides[0] = 0;
        require_shape(names[i].text, stored, SHAPE(heads));
        const kiln_tensor to = tensor_at(scales, KILN_F32, SHAPE(heads));
        check(kiln_tensor_convert(&stored, &to));
        for (int64_t head = 0; head < heads; head++)
            if (!(scales[head] > 0 && isfinite(scales[head])))
                quit("%s is %g, and must be a positive number", names[i].text,
                     (double)scales[head]);
        return;
    }
}

static kiln_tensor load_cache_scales(loader *self, const char *prefix) {
    const int64_t heads = self->model->kv_heads;
    const kiln_tensor on_device = device_tensor(KILN_F32, SHAPE(2 * heads));
    float *scales = allocate(2 * (size_t)heads, sizeof *scales);
    find_cache_scales(self, prefix, 'k', scales);
    find_cache_scales(self, prefix, 'v', scales + heads);
    upload(on_device, scales);
    free(scales);
    return on_device;
}

static void load_attention(loader *self, const char *prefix, decoder_layer *own) {
    const model *m = self->model;
    const int64_t q = m->heads * m->head_size, kv = m->kv_heads * m->head_size;
    const linear qkv[] = {
        {"self_attn.q_proj", q}, {"self_attn.k_proj", kv}, {"self_attn.v_proj", kv}, {0}};
    own->attention_norm = load_norm(self, format_text("%sinput_layernorm", prefix));
    own->qkv = load_projection(self, prefix, qkv, m->width, m->qkv_bias);
    own->out = load_projection(self, prefix, (linear[]){{"self_attn.o_proj", m->width}, {0}}, q,
                               m->out_bias);
    if (m->has_head_norms) own->head_norms = load_head_norms(self, prefix);
    if (m->cache_dtype != m->dtype) own->cache_scales = load_cache_scales(self, prefix);
}

static void load_mlp(loader *self, const char *prefix, decoder_layer *own) {
    const model *m = self->model;
    const int64_t inner = own->has_experts ? m->expert_width : m->inner_width;
    const linear gate_up[] = {{"gate_proj", inner}, {"up_proj", inner}, {0}};
    const linear down[] = {{"down_proj", m->width}, {0}};
    own->mlp_norm = load_norm(self, format_text("%spost_attention_layernorm", prefix));
    if (own->has_experts) {
        if (m->mlp_bias) quit("config.json: \"mlp_bias\" is set, and experts have no biases");
        own->router = load_as_stored(self, format_text("%smlp.gate", prefix), m->experts);
        own->gate_up = load_experts(self, prefix, gate_up, "gate_up_proj", m->width);
        own->down = load_experts(self, prefix, down, "down_proj", inner);
    } else {
        const text mlp = format_text("%smlp.", prefix);
        own->gate_up = load_projection(self, mlp.text, gate_up, m->width, m->mlp_bias);
        own->down = load_projection(self, mlp.text, down, inner, m->mlp_bias);
    }
}

static bool same_values(kiln_tensor a, kiln_tensor b) {
    return a.dtype == b.dtype && kiln_tensor_bytes(&a) == kiln_tensor_bytes(&b) &&
           memcmp(a.data, b.data, kiln_tensor_bytes(&a)) == 0;
}

/* A tied model may store its one matrix under either name or both. As in transformers, two matrices
 * that differ are both used, whatever config.json says. */
static void load_embeddings(loader *self) {
    model *m = self->model;
    const char *name = embedding_name;
    bool shared = m->tied;
    if (self->weights) {
        const bool has_head = has_weight(self->weights, head_name);
        if (m->tied && has_head && !has_weight(self->weights, name)) name = head_name;
        const kiln_tensor stored = find_weight(self->weights, name);
        require_unquantized(name, stored);
        if (!m->dtype) m->dtype = stored.dtype;
        if (has_head) shared &= same_values(stored, find_weight(self->weights, head_name));
        shared &= !has_weight(self->weights, "lm_head.qweight") &&
                  !has_weight(self->weights, "lm_head.weight_packed");
    }
    if (!m->dtype) m->dtype = KILN_BF16;
    m->embedding = load_tensor(self, name, device_tensor(m->dtype, SHAPE(m->vocabulary, m->width)));
    m->unembedding = shared ? (projection){1, {{.weight = m->embedding}}}
                            : load_as_stored(self, format_text("lm_head"), m->vocabulary);
}

/* What a checkpoint allows in 8 bits stays wider, and so more exact, unless the options ask. */
static void reconcile(const quantization *stored, const load_options *options) {
    if (stored->method && options->quantize)
        quit("--quantize: config.json says that the weights are quantised already");
    if (stored->method && options->random_weights)
        quit("--random-weights cannot follow a \"quantization_config\": remove it, and use "
             "--quantize");
    if (stored->has_activations && !options->quantize_activations)
        fprintf(stderr,
                "%s: config.json has 8-bit activations; they stay unquantised without "
                "--quantize-activations\n",
                program_name);
    if (stored->has_cache && !options->fp8_cache)
        fprintf(stderr,
                "%s: config.json has a kv_cache_scheme; the cache stays unquantised without "
                "--fp8-cache\n",
                program_name);
}

model load_model(const char *folder, const load_options *options) {
    cJSON *config = read_json(folder, "config.json");
    model m = read_config(folder, config);
    m.dtype = options->dtype;
    m.quantizes_activations = options->quantize_activations;
    float *frequencies = rotary_frequencies(config, m.head_size / 2);
    m.frequencies = device_tensor(KILN_F32, SHAPE(m.head_size / 2));
    upload(m.frequencies, frequencies);
    free(frequencies);

    loader self = {.quantization = read_quantization(config), .options = options, .model = &m};
    reconcile(&self.quantization, options);
    if (!options->random_weights) self.weights = open_checkpoint(folder, config);
    load_embeddings(&self);
    m.cache_dtype = options->fp8_cache ? KILN_F8_E4M3 : m.dtype;
    for (int i = 0; i < m.layer_count; i++) {
        const text prefix = format_text("model.layers.%d.", i);
        load_attention(&self, prefix.text, &m.layers[i]);
        load_mlp(&self, prefix.text, &m.layers[i]);
        if (self.weights) refuse_unused(self.weights, prefix.text);
    }
    m.norm = load_norm(&self, format_text("model.norm"));
    if (self.quantization.method && !self.quantization.has_cache && !m.most_groups)
        quit("config.json has a \"quantization_config\", and the model has no quantised weights");
    if (m.quantizes_activations && !m.has_8_bits)
        quit("--quantize-activations needs weights in fp8 or int8, with no zero points");

    /* From here on no kernel writes a weight, as the specs' constant_weight promises. */
    check(kiln_synchronize(kiln, stream));
    for (size_t i = 0; i < sizeof self.staging / sizeof *self.staging; i++)
        kiln_free(kiln, self.staging[i].data);
    if (self.weights) {
        static const char *const ends[] = {"model.embed_tokens.", "model.norm.", "lm_head.", NULL};
        for (const char *const *each = ends; *each; each++) refuse_unused(self.weights, *each);
        close_checkpoint(self.weights);
    }
    cJSON_Delete(config);
    return m;
}
