/* Puts stored layers on the device, in the layout that `linear` reads. */
#include "loader.h"

#include <stdlib.h>
#include <string.h>

/* A view of the loader's staging memory, valid until that place is used again. */
static kiln_tensor staging(loader *self, int place, kiln_dtype dtype, int rank,
                           const int64_t *shape) {
    kiln_tensor view = tensor_at(NULL, dtype, rank, shape), *room = &self->staging[place];
    if (kiln_tensor_bytes(&view) > kiln_tensor_bytes(room)) {
        kiln_free(kiln, room->data);
        *room = device_tensor(KILN_U8, SHAPE((int64_t)kiln_tensor_bytes(&view)));
    }
    view.data = room->data;
    return view;
}

static kiln_tensor upload_converted(kiln_tensor to, kiln_tensor from) {
    void *copy = converted(from, to.dtype).data;
    upload(to, copy);
    free(copy);
    return to;
}

/* With the stored weight, or else at random: a vector is then about 1, and a matrix keeps the size
 * of what it multiplies. */
static void fill(loader *self, kiln_tensor to, kiln_tensor stored) {
    if (!self->weights)
        RUN("random.json", KILN_SCALAR("seed", self->seed++), KILN_SCALAR("mean", to.rank == 1),
            T("out", to));
    else if (stored.dtype == to.dtype)
        upload(to, stored.data);
    else
        upload_converted(to, stored);
}

kiln_tensor load_tensor(loader *self, const char *name, kiln_tensor to) {
    const kiln_tensor stored = self->weights ? find_weight(self->weights, name) : ABSENT;
    if (self->weights) {
        require_unquantized(name, stored);
        require_shape(name, stored, to.rank, to.shape);
    }
    fill(self, to, stored);
    return to;
}

static bool same_groups(kiln_tensor a, kiln_tensor b) {
    return a.dtype == b.dtype && (!a.data || memcmp(a.data, b.data, kiln_tensor_bytes(&a)) == 0);
}

/* Blocks of unlike heights are no obstacle: each row then gets a scale of its own. */
bool can_fuse(const stored_layer *layers, int64_t count) {
    const weight_format *first = &layers->format;
    for (const stored_layer *each = layers + 1; each < layers + count; each++)
        if (each->format.codes != first->codes || each->format.scale != first->scale ||
            each->format.block[1] != first->block[1] || each->format.has_zero != first->has_zero ||
            !same_groups(each->groups, layers->groups))
            return false;
    return true;
}

static weight_format fused_format(const loader *self, const stored_layer *layers, int64_t count,
                                  bool quantize) {
    const kiln_dtype codes = quantize ? self->options->quantize : KILN_NO_DTYPE;
    if (codes == KILN_U8)
        return (weight_format){codes, self->model->dtype, {1, self->options->group_size}, true};
    if (codes) return (weight_format){codes, KILN_F32, {1, 0}, false};
    weight_format format = layers->format;
    for (const stored_layer *each = layers; each < layers + count; each++)
        if (!format.block[0] || each->format.block[0] != format.block[0] ||
            each->rows % format.block[0])
            format.block[0] = 1;
    return format;
}

/* The columns sorted by group, so that each group's lie together. */
static kiln_tensor sort_columns(const stored_layer *layer, int64_t columns) {
    const int32_t *groups = layer->groups.data;
    const int64_t count = layer->scale.shape[1];
    const int64_t size = layer->format.block[1] ? layer->format.block[1] : columns;
    int32_t *order = allocate((size_t)columns, sizeof *order);
    int64_t *placed = allocate((size_t)count, sizeof *placed);
    for (int32_t column = 0; column < columns; column++) {
        const int64_t group = groups[column];
        if (group < 0 || group >= count || placed[group] == lesser(size, columns - group * size))
            quit("the g_idx of %s does not give each group %d columns", layer->name.text,
                 (int)size);
        order[group * size + placed[group]++] = column;
    }
    const kiln_tensor on_device = device_tensor(KILN_I32, SHAPE(columns));
    upload(on_device, order);
    free(placed);
    free(order);
    return on_device;
}

/* Uploads scales or zero points, repeated for each block of rows that `to` has. */
static void spread(const stored_layer *layer, kiln_tensor stored, int offset, kiln_tensor to) {
    const kiln_tensor from = converted(stored, KILN_F32);
    const int64_t groups = to.shape[1], height = layer->rows / to.shape[0];
    const int64_t stored_height = layer->format.block[0] ? layer->format.block[0] : layer->rows;
    float *values = allocate((size_t)kiln_tensor_count(&to), sizeof *values);
    for (int64_t row = 0; row < to.shape[0]; row++)
        for (int64_t i = 0; i < groups; i++)
            values[row * groups + i] =
                ((const float *)from.data)[row * height / stored_height * groups + i] +
                (float)offset;
    upload_converted(to, tensor_at(values, KILN_F32, 2, to.shape));
    free(values);
    free(from.data);
}

static void load_scales(loader *self, const stored_layer *layer, const matrix *to) {
    if (layer->format.codes != KILN_U8 || !layer->format.has_zero) {
        spread(layer, layer->scale, 0, to->scale);
        if (layer->format.has_zero) spread(layer, layer->zero, layer->zero_offset, to->zero);
        return;
    }
    const kiln_tensor by_group = permute(layer->scale, (int[]){1, 0});
    const kiln_tensor scales =
        upload_converted(staging(self, 0, to->scale.dtype, 2, by_group.shape), by_group);
    const kiln_tensor zeros =
        upload_converted(staging(self, 1, KILN_I32, 2, layer->zero.shape), layer->zero);
    if (layer->packing == PACKED_AWQ)
        RUN("unpack_awq_scales", T("scales", scales), T("qzeros", zeros), T("scale", to->scale),
            T("zero", to->zero));
    else
        RUN("unpack_gptq_scales", T("scales", scales), T("qzeros", zeros), T("scale", to->scale),
            T("zero", to->zero), KILN_SCALAR("version", layer->zero_offset ? 1 : 2));
}

static void load_codes(loader *self, const stored_layer *layer, const matrix *to) {
    const bool nibbles = layer->format.codes == KILN_U8, by_row = layer->packing == PACKED_ROWS;
    if (layer->packing == UNPACKED || (by_row && nibbles && !is_present(to->order))) {
        upload(to->weight, layer->weight.data);
        return;
    }
    kiln_tensor words = staging(self, 0, KILN_I32, 2, layer->weight.shape);
    upload(words, layer->weight.data);
    if (!nibbles) {
        const kiln_tensor bytes =
            tensor_at(words.data, KILN_U8, SHAPE(words.shape[0], words.shape[1], 4));
        RUN("signed.json", T("x", by_row ? bytes : permute(bytes, (int[]){1, 0, 2})),
            T("out", reshape(to->weight, SHAPE(layer->rows, -1, 4))));
        return;
    }
    if (by_row) words = permute(words, (int[]){1, 0});
    RUN(layer->packing == PACKED_AWQ ? "unpack_awq"
        : is_present(to->order)      ? "unpack_gptq_ordered"
                                     : "unpack_gptq",
        T("qweight", words), T("order", to->order), T("out", to->weight));
}

static void quantize_layer(loader *self, const stored_layer *layer, int64_t columns,
                           const matrix *to) {
    const weight_format *format = &to->format;
    const kiln_tensor plain = staging(self, 0, self->model->dtype, SHAPE(layer->rows, columns));
    fill(self, plain, layer->weight);
    const text fields = format_text("\"block\": [1, %d], \"scale_dtype\": \"%s\"",
                                    (int)format->block[1], kiln_dtype_name(format->scale));
    RUN_WITH(format->codes == KILN_U8   ? "quantize_u4"
             : format->codes == KILN_I8 ? "quantize_int8"
                                        : "quantize_fp8",
             fields.text, T("x", plain), T("out", to->weight), T("scale", to->scale),
             T("zero", to->zero));
}

static matrix make_matrix(loader *self, weight_format format, int64_t rows, int64_t columns) {
    const kiln_dtype dtype = format.codes ? format.codes : self->model->dtype;
    matrix made = {.format = format};
    made.weight = device_tensor(dtype, SHAPE(rows, dtype == KILN_U8 ? columns / 2 : columns));
    if (!format.codes) return made;
    const int64_t groups = format.block[1] ? divide_up(columns, format.block[1]) : 1;
    made.scale = device_tensor(format.scale, SHAPE(rows / format.block[0], groups));
    if (format.has_zero) made.zero = device_tensor(format.scale, 2, made.scale.shape);
    self->model->most_groups = greater(self->model->most_groups, groups);
    return made;
}

static matrix rows_of(matrix whole, int64_t first, int64_t count) {
    const int64_t height = whole.format.block[0];
    whole.weight = slice(whole.weight, 0, first, count);
    if (is_present(whole.bias)) whole.bias = slice(whole.bias, 0, first, count);
    if (is_present(whole.scale))
        whole.scale = slice(whole.scale, 0, first / height, count / height);
    if (is_present(whole.zero)) whole.zero = slice(whole.zero, 0, first / height, count / height);
    return whole;
}

matrix load_matrix(loader *self, const stored_layer *layers, int64_t count, int64_t columns,
                   bool quantize) {
    const weight_format format = fused_format(self, layers, count, quantize);
    if (format.codes == KILN_U8 && columns % 2)
        quit("%s has an odd count of columns, and 4-bit codes go in pairs", layers->name.text);
    int64_t rows = 0;
    for (int64_t i = 0; i < count; i++) rows += layers[i].rows;
    matrix made = make_matrix(self, format, rows, columns);
    if (is_present(layers->bias)) made.bias = device_tensor(self->model->dtype, SHAPE(rows));
    if (is_present(layers->groups)) made.order = sort_columns(layers, columns);
    self->model->has_act_order |= is_present(made.order);
    self->model->has_8_bits |= takes_8_bits(format);
    int64_t first = 0;
    for (const stored_layer *each = layers; each < layers + count; first += each++->rows) {
        const matrix to = rows_of(made, first, each->rows);
        if (is_present(to.bias)) fill(self, to.bias, each->bias);
        if (each->format.codes) {
            load_codes(self, each, &to);
            load_scales(self, each, &to);
        } else if (format.codes) {
            quantize_layer(self, each, columns, &to);
        } else {
            fill(self, to.weight, each->weight);
        }
    }
    return made;
}
