/* The layouts of outputs that calls leave out. A model repeats a few calls, so recent layouts are
 * kept as the tuples that frameworks take. The GIL guards them. */
#include "native.h"

enum { KEPT_BITS = 7, MOST_WORDS = 64 };

/* All that a layout depends on. */
typedef struct layout_key {
    size_t count;
    int64_t words[MOST_WORDS];
} layout_key;

static struct kept_layout {
    layout_key key;
    array_layout layout;
} kept[1 << KEPT_BITS];

/* False if the arguments have too many axes in all. Each operand's name has one address. */
static bool make_key(const output_request *asked, layout_key *key) {
    int64_t *word = key->words;
    *word++ = asked->op_serial;
    *word++ = (intptr_t)asked->output;
    for (const kiln_arg *arg = asked->args; arg < asked->args + asked->arg_count; arg++) {
        const kiln_tensor *tensor = arg->tensor;
        if (key->words + MOST_WORDS - word < 2 + (tensor ? 2 * tensor->rank : 0)) return false;
        *word++ = (intptr_t)arg->name;
        if (!tensor) {
            memcpy(word++, &arg->scalar, sizeof *word);
            continue;
        }
        *word++ = (int64_t)tensor->rank << 32 | tensor->dtype;
        for (int axis = 0; axis < tensor->rank; axis++) {
            *word++ = tensor->shape[axis];
            *word++ = tensor->strides[axis];
        }
    }
    key->count = (size_t)(word - key->words);
    return true;
}

static struct kept_layout *place_of(const layout_key *key) {
    uint64_t hash = 0;
    for (size_t i = 0; i < key->count; i++)
        hash = (hash << 5 | hash >> 59) + (uint64_t)key->words[i] * 0x9e3779b97f4a7c15;
    return &kept[hash * 0xbf58476d1ce4e5b9 >> (64 - KEPT_BITS)];
}

static PyObject *tuple_of(const int64_t *numbers, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; i < count && tuple; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number) != 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static bool infer(const output_request *asked, array_layout *found) {
    kiln_tensor tensor;
    if (library.infer_layout(asked->op, asked->args, asked->arg_count, asked->output, &tensor))
        return false;
    found->dtype = tensor.dtype;
    found->shape = tuple_of(tensor.shape, tensor.rank);
    found->strides = found->shape ? tuple_of(tensor.strides, tensor.rank) : NULL;
    if (!found->strides) Py_XDECREF(found->shape);
    return found->strides != NULL;
}

static array_layout copy_of(const array_layout *layout) {
    return (array_layout){layout->dtype, Py_NewRef(layout->shape), Py_NewRef(layout->strides)};
}

bool layout_find(const output_request *asked, array_layout *found) {
    layout_key key;
    if (!make_key(asked, &key)) return infer(asked, found);
    struct kept_layout *place = place_of(&key);
    const size_t key_bytes = offsetof(layout_key, words) + key.count * sizeof *key.words;
    if (memcmp(&place->key, &key, key_bytes) == 0) {
        *found = copy_of(&place->layout);
        return true;
    }
    if (!infer(asked, found)) return false;
    layout_release(&place->layout);
    memcpy(&place->key, &key, key_bytes);
    place->layout = copy_of(found);
    return true;
}

void layout_release(const array_layout *layout) {
    Py_XDECREF(layout->shape);
    Py_XDECREF(layout->strides);
}
