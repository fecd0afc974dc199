/* What DLPack does not say of a PyTorch tensor, asked through the functions that PyTorch
 * exports where it has them, and else through its compiled Python callables. kiln/_torch.py lists
 * both, and has the rules that these checks are the quick form of. */
#include "native.h"

static struct {
    PyObject *is_jit_tracing, *count_dispatch_modes, *has_function_mode;
    PyObject *is_pre_dispatch, *forward_ad, *increment_version;
    PyObject *empty_on_cpu, *empty_on_gpu, *current_gpu, *dtypes;
    PyObject *current_level, *requires_grad; /* names */
    PyObject *shim;
} torch;

/* These functions take an at::Tensor, which lies so far into the Python object. 0 is success. */
static struct {
    Py_ssize_t tensor_offset;
    int32_t (*storage_offset)(void *tensor, int64_t *elements);
    int32_t (*storage_size)(void *tensor, int64_t *bytes);
    bool (*is_grad_enabled)(void);
    bool (*is_neg)(void *tensor);
} shim;

static bool start_shim(void) {
    unsigned long long storage_offset, storage_size, is_grad_enabled, is_neg;
    if (!PyArg_ParseTuple(torch.shim, "nKKKK", &shim.tensor_offset, &storage_offset, &storage_size,
                          &is_grad_enabled, &is_neg))
        return false;
    memcpy(&shim.storage_offset, &storage_offset, sizeof shim.storage_offset);
    memcpy(&shim.storage_size, &storage_size, sizeof shim.storage_size);
    memcpy(&shim.is_grad_enabled, &is_grad_enabled, sizeof shim.is_grad_enabled);
    memcpy(&shim.is_neg, &is_neg, sizeof shim.is_neg);
    return true;
}

bool pytorch_start(PyObject *hooks) {
    /* clang-format off */
#define HOOK(name) {#name, &torch.name}
    const struct { const char *name; PyObject **place; } wanted[] = {
        HOOK(is_jit_tracing), HOOK(count_dispatch_modes), HOOK(has_function_mode),
        HOOK(is_pre_dispatch), HOOK(forward_ad), HOOK(increment_version),
        HOOK(empty_on_cpu), HOOK(empty_on_gpu), HOOK(current_gpu), HOOK(dtypes),
        HOOK(current_level), HOOK(requires_grad), HOOK(shim),
    };
    /* clang-format on */
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
        if (!*wanted[i].place) *wanted[i].place = PyMapping_GetItemString(hooks, wanted[i].name);
        if (!*wanted[i].place) return false;
    }
    return start_shim();
}

/* Takes a call's result, a bool or an int. A failure gives FAILED, which no check accepts. */
#define FAILED INT64_MIN
static int64_t number(PyObject *result) {
    if (!result) return FAILED;
    const int64_t value = result == Py_False ? 0 : PyLong_AsLongLong(result);
    Py_DECREF(result);
    return value == -1 && PyErr_Occurred() ? FAILED : value;
}

static int64_t ask(PyObject *function) { return number(PyObject_CallNoArgs(function)); }

/* A tensor that a torch.func transform has touched has no memory to export, and so is declined. */
bool pytorch_is_eager(bool *records_gradients) {
    if (ask(torch.count_dispatch_modes) || ask(torch.is_jit_tracing) ||
        number(PyObject_GetAttr(torch.forward_ad, torch.current_level)) != -1)
        return decline();
    /* Tracing before dispatch always comes with a function mode, which is cheaper to ask about. */
    const int64_t has_mode = ask(torch.has_function_mode);
    if (has_mode == FAILED || (has_mode && ask(torch.is_pre_dispatch))) return decline();
    *records_gradients = shim.is_grad_enabled();
    return true;
}

/* From the first element to the last, inclusive; -1 if that overflows. */
static int64_t elements_spanned(const kiln_tensor *view) {
    int64_t span = 1, reach;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] == 0) return 0;
        if (__builtin_mul_overflow(view->shape[axis] - 1, view->strides[axis], &reach) ||
            reach < 0 || __builtin_add_overflow(span, reach, &span))
            return -1;
    }
    return span;
}

/* A view's address is its storage's plus its offset, even when the storage has none. */
static bool has_storage(void *handle, const kiln_tensor *view) {
    const int64_t span = elements_spanned(view), size = (int64_t)library.dtype_size(view->dtype);
    if (span <= 0) return span == 0;
    int64_t offset, bytes;
    return !shim.storage_offset(handle, &offset) && !shim.storage_size(handle, &bytes) &&
           offset >= 0 && (uintptr_t)view->data != (uintptr_t)offset * (uintptr_t)size &&
           bytes / size - offset >= span;
}

bool pytorch_is_plain(PyObject *tensor, const kiln_tensor *view, bool records_gradients) {
    if (records_gradients && number(PyObject_GetAttr(tensor, torch.requires_grad)))
        return decline();
    void *const handle = (char *)tensor + shim.tensor_offset;
    return !shim.is_neg(handle) && has_storage(handle, view);
}

PyObject *pytorch_allocate(const array_layout *layout, int device) {
    if (device > 0 && ask(torch.current_gpu) != device - 1) return NULL;
    PyObject *kind = PyTuple_GetItem(torch.dtypes, (Py_ssize_t)layout->dtype);
    PyObject *empty = device > 0 ? torch.empty_on_gpu : torch.empty_on_cpu;
    return kind ? PyObject_CallFunctionObjArgs(empty, layout->shape, layout->strides, kind, NULL)
                : NULL;
}

bool pytorch_note_write(PyObject *tensor) {
    PyObject *tensors = PyTuple_Pack(1, tensor);
    PyObject *done =
        tensors ? PyObject_CallFunctionObjArgs(torch.increment_version, tensors, NULL) : NULL;
    Py_XDECREF(tensors);
    Py_XDECREF(done);
    return done != NULL;
}
