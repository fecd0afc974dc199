/* Reads a Hugging Face folder: config.json, and the weights in any number of safetensors files. */
#include "llama.h"

#include <cJSON.h>
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST_CONFIG = 1 << 20, MOST_FILES = 1024 };

static kiln_file *files[MOST_FILES];
static int file_count;

static cJSON *read_config(const char *folder) {
    char path[PATH_MAX], *text = allocate(LARGEST_CONFIG, 1);
    snprintf(path, sizeof path, "%s/config.json", folder);
    FILE *file = fopen(path, "rb");
    if (!file) quit("cannot read %s: %s", path, strerror(errno));
    cJSON *config = fread(text, 1, LARGEST_CONFIG, file) ? cJSON_Parse(text) : NULL;
    fclose(file);
    free(text);
    if (!cJSON_IsObject(config)) quit("%s is not a JSON object in UTF-8 of at most 1 MiB", path);
    return config;
}

/* A fallback of 0 means that it must be there. */
static double number(const cJSON *object, const char *key, double fallback) {
    const cJSON *item = cJSON_GetObjectItem(object, key);
    const double value = !item || cJSON_IsNull(item) ? fallback : cJSON_GetNumberValue(item);
    if (!(value > 0 && value < 0x1p31)) quit("config.json: want a positive number for \"%s\"", key);
    return value;
}

static int64_t whole(const cJSON *object, const char *key, int64_t fallback) {
    const double value = number(object, key, (double)fallback);
    if (value != floor(value)) quit("config.json: want a whole number for \"%s\"", key);
    return (int64_t)value;
}

static const char *word(const cJSON *object, const char *key, const char *fallback) {
    const char *value = cJSON_GetStringValue(cJSON_GetObjectItem(object, key));
    return value ? value : fallback;
}

static void require_llama(const cJSON *config) {
    const char *type = word(config, "model_type", "none");
    if (strcmp(type, "llama") != 0) quit("config.json: the model_type is %s, not llama", type);
    if (strcmp(word(config, "hidden_act", "silu"), "silu") != 0 ||
        cJSON_IsTrue(cJSON_GetObjectItem(config, "attention_bias")) ||
        cJSON_IsTrue(cJSON_GetObjectItem(config, "mlp_bias")))
        quit(
            "config.json: want silu for \"hidden_act\", and no \"attention_bias\" or \"mlp_bias\"");
}

/* Llama 3 slows the pairs that turn less than a few times over its original context. */
static kiln_tensor rotary_frequencies(const cJSON *config, int64_t pairs) {
    const cJSON *rope = cJSON_GetObjectItem(config, "rope_parameters");
    if (!cJSON_IsObject(rope)) rope = cJSON_GetObjectItem(config, "rope_scaling");
    const char *type = word(rope, "rope_type", word(rope, "type", "default"));
    const double base = number(rope, "rope_theta", number(config, "rope_theta", 10000));
    float *values = allocate((size_t)pairs, sizeof *values);
    for (int64_t i = 0; i < pairs; i++) {
        double frequency = pow(base, -(double)i / (double)pairs);
        if (strcmp(type, "llama3") == 0) {
            const double low = number(rope, "low_freq_factor", 0),
                         high = number(rope, "high_freq_factor", 0);
            const double turns =
                number(rope, "original_max_position_embeddings", 0) * frequency / (2 * M_PI);
            const double kept = fmin(fmax((turns - low) / (high - low), 0), 1);
            frequency *= kept + (1 - kept) / number(rope, "factor", 0);
        } else if (strcmp(type, "default") != 0) {
            quit("config.json: the rope_type is %s, not default or llama3", type);
        }
        values[i] = (float)frequency;
    }
    const kiln_tensor tensor = device_tensor(KILN_F32, SHAPE(pairs));
    upload(tensor, values);
    free(values);
    return tensor;
}

static void read_sizes(const cJSON *config, model *m) {
    m->vocabulary = whole(config, "vocab_size", 0);
    m->width = whole(config, "hidden_size", 0);
    m->inner_width = whole(config, "intermediate_size", 0);
    m->layer_count = whole(config, "num_hidden_layers", 0);
    m->heads = whole(config, "num_attention_heads", 0);
    m->kv_heads = whole(config, "num_key_value_heads", m->heads);
    m->head_size = whole(config, "head_dim", m->width / m->heads);
    m->eps = number(config, "rms_norm_eps", 1e-6);
    const cJSON *stops = cJSON_GetObjectItem(config, "eos_token_id");
    for (const cJSON *each = cJSON_IsArray(stops) ? stops->child : stops;
         cJSON_IsNumber(each) && m->stop_count < MOST_STOPS;
         each = each == stops ? NULL : each->next)
        m->stops[m->stop_count++] = each->valueint;
}

static void open_files(const char *folder) {
    DIR *entries = opendir(folder);
    if (!entries) quit("cannot read %s: %s", folder, strerror(errno));
    for (const struct dirent *each; (each = readdir(entries)) && file_count < MOST_FILES;) {
        const char *ending = strrchr(each->d_name, '.');
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, each->d_name);
        if (ending && each->d_name[0] != '.' && strcmp(ending, ".safetensors") == 0)
            check(kiln_file_open(path, &files[file_count++]));
    }
    closedir(entries);
}

static kiln_tensor find_weight(const char *name) {
    for (int i = 0; i < file_count; i++) {
        kiln_tensor stored;
        const kiln_status status = kiln_file_tensor(files[i], name, &stored);
        if (status == KILN_ERROR_ARGUMENT) continue;
        check(status);
        return stored;
    }
    quit("no safetensors file in the folder has %s", name);
}

/* Gives `to` back. A layer below 0 is none. */
static kiln_tensor load(kiln_tensor to, int64_t layer_index, const char *part) {
    char name[128];
    if (layer_index < 0)
        snprintf(name, sizeof name, "%s.weight", part);
    else
        snprintf(name, sizeof name, "model.layers.%d.%s.weight", (int)layer_index, part);
    const kiln_tensor stored = find_weight(name);
    if (stored.rank != to.rank ||
        memcmp(stored.shape, to.shape, sizeof *to.shape * (size_t)to.rank) != 0)
        quit("%s does not have the shape that config.json gives it", name);
    kiln_tensor converted = to;
    converted.data = stored.dtype == to.dtype ? NULL : allocate(kiln_tensor_bytes(&to), 1);
    if (converted.data) check(kiln_tensor_convert(&stored, &converted));
    upload(to, converted.data ? converted.data : stored.data);
    free(converted.data);
    return to;
}

static kiln_tensor matrix(const model *m, int64_t rows, int64_t columns) {
    return device_tensor(m->dtype, SHAPE(rows, columns));
}

static kiln_tensor norm(const model *m) { return device_tensor(m->dtype, SHAPE(m->width)); }

/* The three projections become one. */
static void load_layer(const model *m, int64_t i) {
    const int64_t q = m->heads * m->head_size, kv = m->kv_heads * m->head_size;
    layer *own = &m->layers[i];
    own->qkv = matrix(m, q + 2 * kv, m->width);
    load(slice(own->qkv, 0, 0, q), i, "self_attn.q_proj");
    load(slice(own->qkv, 0, q, kv), i, "self_attn.k_proj");
    load(slice(own->qkv, 0, q + kv, kv), i, "self_attn.v_proj");
    own->out = load(matrix(m, m->width, q), i, "self_attn.o_proj");
    own->gate = load(matrix(m, m->inner_width, m->width), i, "mlp.gate_proj");
    own->up = load(matrix(m, m->inner_width, m->width), i, "mlp.up_proj");
    own->down = load(matrix(m, m->width, m->inner_width), i, "mlp.down_proj");
    m->norms[2 * i] = load(norm(m), i, "input_layernorm");
    m->norms[2 * i + 1] = load(norm(m), i, "post_attention_layernorm");
}

model load_model(const char *folder, kiln_dtype dtype) {
    cJSON *config = read_config(folder);
    require_llama(config);
    open_files(folder);
    model m = {.dtype = dtype ? dtype : find_weight("model.embed_tokens.weight").dtype};
    read_sizes(config, &m);
    m.frequencies = rotary_frequencies(config, m.head_size / 2);
    m.unembedding = m.embedding = load(matrix(&m, m.vocabulary, m.width), -1, "model.embed_tokens");
    if (!cJSON_IsTrue(cJSON_GetObjectItem(config, "tie_word_embeddings")))
        m.unembedding = load(matrix(&m, m.vocabulary, m.width), -1, "lm_head");
    m.layers = allocate((size_t)m.layer_count, sizeof *m.layers);
    m.norms = allocate(2 * (size_t)m.layer_count + 1, sizeof *m.norms);
    for (int64_t i = 0; i < m.layer_count; i++) load_layer(&m, i);
    m.norms[2 * m.layer_count] = load(norm(&m), -1, "model.norm");
    while (file_count > 0) kiln_file_close(files[--file_count]);
    cJSON_Delete(config);
    return m;
}
