/* How checkpoints store quantised layers. config.json gives the method, and each layer's own
 * tensors say whether it is quantised, so no list of the layers that were left out is needed. */
#include "loader.h"

#include <cJSON.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

/* ---- quantization_config ---- */

/* The place of the key's value among `choices`, which end with NULL. The first is the default. */
static int choose(const cJSON *object, const char *key, const char *const *choices) {
    const char *value = config_word(object, key, choices[0]);
    text known = {""};
    for (int i = 0; choices[i]; i++) {
        if (strcasecmp(value, choices[i]) == 0) return i;
        known = format_text("%s%s%s", known.text, i ? ", " : "", choices[i]);
    }
    quit("config.json: the quantisation's %s is %s, and this example supports only %s", key, value,
         known.text);
}

#define CHOOSE(object, key, ...) choose(object, key, (const char *[]){__VA_ARGS__, NULL})

static int64_t read_bits(const cJSON *object, const char *key, int64_t most) {
    const int64_t bits = config_whole(object, key, 4);
    if (bits != 4 && bits != most)
        quit("config.json: the quantisation's %s is %" PRId64 ", and this example supports only %s",
             key, bits, most == 4 ? "4" : "4 and 8");
    return bits;
}

static void add_block(quantization *self, int64_t rows, int64_t columns) {
    for (int i = 0; i < self->block_count; i++)
        if (self->blocks[i][0] == rows && self->blocks[i][1] == columns) return;
    if (self->block_count == MOST_BLOCKS) quit("config.json: \"config_groups\" has too many sizes");
    memcpy(self->blocks[self->block_count++], (int64_t[]){rows, columns}, sizeof *self->blocks);
}

static void read_block(quantization *self, const cJSON *object, const char *key) {
    const cJSON *sizes = field(object, key);
    const cJSON *rows = cJSON_GetArrayItem(sizes, 0), *columns = cJSON_GetArrayItem(sizes, 1);
    if (cJSON_GetArraySize(sizes) != 2 || rows->valueint < 1 || columns->valueint < 1)
        quit("config.json: want two positive numbers for \"%s\"", key);
    add_block(self, rows->valueint, columns->valueint);
}

/* -1 is the whole row. */
static void read_group_size(quantization *self, const cJSON *object) {
    if (cJSON_GetNumberValue(field(object, "group_size")) != -1)
        add_block(self, 1, config_whole(object, "group_size", 128));
}

static void read_fp8(quantization *self, const cJSON *config) {
    self->has_activations = CHOOSE(config, "activation_scheme", "dynamic", "static", "none") != 2;
    CHOOSE(config, "fmt", "e4m3", "e5m2");
    if (field(config, "weight_block_size")) read_block(self, config, "weight_block_size");
}

/* Each of these has had two names for its layout's key. */
static void read_gptq(quantization *self, const cJSON *config) {
    const char *layout = field(config, "checkpoint_format") ? "checkpoint_format" : "format";
    self->gptq_version = 1 + CHOOSE(config, layout, "gptq", "gptq_v2");
    refuse_keys(config,
                (const char *[]){"is_marlin_format", "dynamic", "adapter", "rotation", NULL});
    read_bits(config, "bits", 8);
    read_group_size(self, config);
}

static void read_awq(quantization *self, const cJSON *config) {
    CHOOSE(config, field(config, "version") ? "version" : "format", "gemm");
    if (strcmp(config_word(config, "backend", ""), "llm-awq") == 0)
        quit("config.json: the quantisation's backend is llm-awq, which packs in another order");
    if (cJSON_IsFalse(field(config, "zero_point")))
        quit("config.json: \"zero_point\" is false, and this example's AWQ needs zero points");
    read_bits(config, "bits", 4);
    read_group_size(self, config);
}

static void require_known_layout(const cJSON *object) {
    CHOOSE(object, "format", "float-quantized", "int-quantized", "naive-quantized",
           "pack-quantized", "dense", "mixed-precision");
}

static void read_config_group(quantization *self, const cJSON *group) {
    enum { BY_TENSOR, BY_CHANNEL, BY_GROUP, BY_BLOCK };
    const cJSON *weights = field(group, "weights"), *inputs = field(group, "input_activations");
    require_known_layout(group);
    refuse_keys(group, (const char *[]){"output_activations", NULL});
    if (inputs && config_whole(inputs, "num_bits", 8) != 8)
        quit("config.json: want 8 for the num_bits of \"input_activations\"");
    self->has_activations |= inputs != NULL;
    if (!weights) return;
    if (CHOOSE(weights, "type", "int", "float") == 1 && read_bits(weights, "num_bits", 8) != 8)
        quit("config.json: the weights are floats of 4 bits, which this example does not support");
    read_bits(weights, "num_bits", 8);
    const int strategy = CHOOSE(weights, "strategy", "tensor", "channel", "group", "block");
    if (strategy == BY_GROUP || field(weights, "group_size")) read_group_size(self, weights);
    if (strategy == BY_BLOCK) read_block(self, weights, "block_structure");
}

static void read_compressed_tensors(quantization *self, const cJSON *config) {
    require_known_layout(config);
    refuse_keys(config, (const char *[]){"transform_config", NULL});
    CHOOSE(field(config, "sparsity_config"), "format", "dense");
    const cJSON *groups = field(config, "config_groups"), *group;
    cJSON_ArrayForEach(group, groups) read_config_group(self, group);
}

quantization read_quantization(const cJSON *config) {
    const char *key =
        is_set(config, "quantization_config") ? "quantization_config" : "compression_config";
    quantization self = {NO_METHOD};
    if (!is_set(config, key)) return self;
    config = field(config, key);
    if (!field(config, "quant_method")) quit("config.json: \"%s\" has no \"quant_method\"", key);
    self.method = (quant_method)(FP8 + CHOOSE(config, "quant_method", "fp8", "gptq", "awq",
                                              "compressed-tensors"));
    if (self.method == FP8) read_fp8(&self, config);
    if (self.method == GPTQ) read_gptq(&self, config);
    if (self.method == AWQ) read_awq(&self, config);
    if (self.method == COMPRESSED_TENSORS) read_compressed_tensors(&self, config);
    self.has_cache = is_set(config, "kv_cache_scheme");
    return self;
}

/* ---- A layer's tensors ---- */

static bool has_shape(kiln_tensor tensor, int rank, const int64_t *shape) {
    return tensor.rank == rank && memcmp(tensor.shape, shape, sizeof *shape * (size_t)rank) == 0;
}

static text shape_text(int rank, const int64_t *shape) {
    text made = {""};
    for (int i = 0; i < rank; i++)
        made = format_text("%s%s%" PRId64, made.text, i ? ", " : "", shape[i]);
    return made;
}

void require_shape(const char *name, kiln_tensor stored, int rank, const int64_t *shape) {
    if (!has_shape(stored, rank, shape))
        quit("%s does not have the shape that config.json gives it: got [%s], want [%s]", name,
             shape_text(stored.rank, stored.shape).text, shape_text(rank, shape).text);
}

/* Codes would convert to numbers without a word, and give wrong tokens. */
void require_unquantized(const char *name, kiln_tensor stored) {
    if (!is_unquantized(stored.dtype))
        quit("%s is not f16, bf16, f32 or f64, but %s", name, kiln_dtype_name(stored.dtype));
}

/* One layer of a checkpoint, while it is being read. */
typedef struct search {
    checkpoint *weights;
    const quantization *config;
    const char *module;
    int64_t rows, columns;
    stored_layer *layer;
} search;

static text name_of(const search *in, const char *ending) {
    return format_text("%s.%s", in->module, ending);
}

static kiln_tensor find_words(const search *in, const char *ending, int rank,
                              const int64_t *shape) {
    const text name = name_of(in, ending);
    const kiln_tensor words = find_weight(in->weights, name.text);
    if (words.dtype != KILN_I32) quit("%s is %s, not i32", name.text, kiln_dtype_name(words.dtype));
    require_shape(name.text, words, rank, shape);
    return words;
}

static kiln_tensor transposed(kiln_tensor tensor) {
    return tensor.rank == 2 ? permute(tensor, (int[]){1, 0}) : tensor;
}

/* The scale's shape tells which of the config's blocks the layer has. */
static void find_scale(const search *in, const char *ending, bool by_column) {
    const text name = name_of(in, ending);
    const kiln_tensor stored = find_weight(in->weights, name.text);
    require_unquantized(name.text, stored);
    kiln_tensor scale = by_column ? transposed(stored) : stored;
    if (scale.rank < 2) scale = reshape(scale, SHAPE(kiln_tensor_count(&scale), 1));
    weight_format *format = &in->layer->format;
    /* A scale for each row is no load to speak of; one for each group is. */
    format->scale = format->codes == KILN_U8 && scale.dtype != KILN_F64 ? scale.dtype : KILN_F32;
    in->layer->scale = scale;
    for (int i = 0; i < in->config->block_count; i++) {
        const int64_t *block = in->config->blocks[i];
        if (!has_shape(scale,
                       SHAPE(divide_up(in->rows, block[0]), divide_up(in->columns, block[1]))))
            continue;
        memcpy(format->block, block, sizeof format->block);
        return;
    }
    format->block[0] = has_shape(scale, SHAPE(in->rows, 1));
    if (!format->block[0] && !has_shape(scale, SHAPE(1, 1)))
        quit("%s has the shape [%s], which suits no block or group size of config.json", name.text,
             shape_text(stored.rank, stored.shape).text);
}

/* Gives back an act-order's groups, and drops those that are in order. */
static kiln_tensor find_groups(const search *in, const char *ending) {
    if (!has_weight(in->weights, name_of(in, ending).text)) return ABSENT;
    const kiln_tensor groups = find_words(in, ending, SHAPE(in->columns));
    const int64_t size = in->layer->format.block[1] ? in->layer->format.block[1] : in->columns;
    int64_t column = 0;
    while (column < in->columns && ((const int32_t *)groups.data)[column] == column / size)
        column++;
    if (column == in->columns) return ABSENT;
    if (in->layer->format.codes != KILN_U8)
        quit("%s is in act-order, which this example supports only in 4 bits",
             name_of(in, ending).text);
    return groups;
}

static bool is_filled_with(kiln_tensor contiguous, int byte) {
    const uint8_t *bytes = contiguous.data;
    size_t i = 0;
    while (i < kiln_tensor_bytes(&contiguous) && bytes[i] == byte) i++;
    return i == kiln_tensor_bytes(&contiguous);
}

/* Eight codes to a word if the stored weight has that size, and else four. */
static int64_t find_packed_codes(const search *in, const char *ending, packing how) {
    stored_layer *layer = in->layer;
    layer->name = name_of(in, ending);
    layer->packing = how;
    const kiln_tensor words = find_weight(in->weights, layer->name.text);
    const bool wide = how != PACKED_AWQ && 4 * kiln_tensor_count(&words) == in->rows * in->columns;
    const int64_t each = wide ? 4 : 8, rows = in->rows, columns = in->columns;
    if (columns % each || (how != PACKED_ROWS && rows % each))
        quit("%s: want a layer whose sizes are multiples of %d", layer->name.text, (int)each);
    layer->weight = how == PACKED_GPTQ  ? find_words(in, ending, SHAPE(columns / each, rows))
                    : how == PACKED_AWQ ? find_words(in, ending, SHAPE(columns, rows / each))
                                        : find_words(in, ending, SHAPE(rows, columns / each));
    layer->format.codes = wide ? KILN_I8 : KILN_U8;
    return each;
}

static void find_gptq_or_awq(const search *in) {
    stored_layer *layer = in->layer;
    const int64_t each =
        find_packed_codes(in, "qweight", in->config->method == GPTQ ? PACKED_GPTQ : PACKED_AWQ);
    find_scale(in, "scales", true);
    const int64_t groups = layer->scale.shape[1];
    require_shape(name_of(in, "scales").text, transposed(layer->scale), SHAPE(groups, in->rows));
    layer->zero = find_words(in, "qzeros", SHAPE(groups, in->rows / each));
    layer->zero_offset = in->config->gptq_version == 1;
    layer->groups = find_groups(in, "g_idx");
    if (layer->format.codes == KILN_U8) return;
    /* Unsigned bytes become signed ones, and a symmetric layer's zero points 0. */
    layer->zero_offset += INT8_MIN;
    layer->zero = tensor_at(layer->zero.data, KILN_U8, SHAPE(groups, in->rows));
    layer->zero =
        is_filled_with(layer->zero, -layer->zero_offset) ? ABSENT : transposed(layer->zero);
}

static void find_pack_quantized(const search *in) {
    static const char zero[] = "weight_zero_point";
    stored_layer *layer = in->layer;
    find_packed_codes(in, "weight_packed", PACKED_ROWS);
    find_scale(in, "weight_scale", false);
    layer->groups = find_groups(in, "weight_g_idx");
    if (!has_weight(in->weights, name_of(in, zero).text)) return;
    if (layer->format.codes != KILN_U8 || layer->format.block[0] != 1)
        quit("the model has %s, and this example supports packed zero points only in 4 bits, by "
             "channel or group",
             name_of(in, zero).text);
    layer->zero =
        transposed(find_words(in, zero, SHAPE(divide_up(in->rows, 8), layer->scale.shape[1])));
}

static void find_bytes(const search *in, const char *scale) {
    stored_layer *layer = in->layer;
    layer->format.codes = layer->weight.dtype;
    if (kiln_dtype_size(layer->weight.dtype) != 1 || layer->weight.dtype == KILN_U8)
        quit("the model has %s, and its weight is %s, not fp8 or i8", name_of(in, scale).text,
             kiln_dtype_name(layer->weight.dtype));
    find_scale(in, scale, false);
    const kiln_tensor zero = find_optional(in->weights, in->module, "weight_zero_point");
    if (!is_present(zero) || is_filled_with(zero, 0)) return;
    if (kiln_tensor_count(&zero) != kiln_tensor_count(&layer->scale))
        quit("%s.weight_zero_point does not have the shape of its scale", in->module);
    layer->zero = reshape(zero, 2, layer->scale.shape);
}

void find_layer(checkpoint *weights, const quantization *config, const char *module,
                int64_t columns, stored_layer *layer) {
    /* The tensor that shows a layer to be quantised, and the methods that write it. */
    enum { QWEIGHT, PACKED, SCALE, SCALE_INV, SIGNS };
    static const struct {
        const char *ending;
        quant_method methods[2];
    } signs[SIGNS] = {{"qweight", {GPTQ, AWQ}},
                      {"weight_packed", {COMPRESSED_TENSORS, COMPRESSED_TENSORS}},
                      {"weight_scale", {COMPRESSED_TENSORS, FP8}},
                      {"weight_scale_inv", {FP8, FP8}}};
    const search in = {weights, config, module, layer->rows, columns, layer};
    int sign = 0;
    while (sign < SIGNS && !has_weight(weights, name_of(&in, signs[sign].ending).text)) sign++;
    if (sign < SIGNS && config->method != signs[sign].methods[0] &&
        config->method != signs[sign].methods[1])
        quit("the model has %s.%s, and config.json has no \"quantization_config\" for such "
             "quantised weights",
             module, signs[sign].ending);
    if (sign == QWEIGHT) {
        find_gptq_or_awq(&in);
    } else if (sign == PACKED) {
        find_pack_quantized(&in);
    } else {
        layer->weight = find_weight(weights, layer->name.text);
        require_shape(layer->name.text, layer->weight, SHAPE(layer->rows, columns));
        if (sign < SIGNS)
            find_bytes(&in, signs[sign].ending);
        else
            require_unquantized(layer->name.text, layer->weight);
    }
    layer->format.has_zero = is_present(layer->zero);
}
