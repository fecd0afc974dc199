/* The compiled part of the Python package: it launches a plain call, and declines any other.
 *
 * A declined call has had no effect, and goes on to the package's Python, which knows every kind
 * of array and words every refusal. So a function here that gives false, with no exception set,
 * means "not plain", and need not say why.
 *
 * It links nothing. The package chooses a libkiln at run time, and passes its functions. */
#pragma once

#include <Python.h>

#include "dlpack.h"

#include <kiln/kiln.h>
#include <stdbool.h>

/* A spec's operands and the workspace; and the host and the GPUs that an op has shortcuts for. */
enum { MAX_ARGUMENTS = 33, MAX_DEVICES = 17 };

/* ---- layouts.c ------------------------------------------------------------------------------- */

typedef struct array_layout {
    kiln_dtype dtype;
    PyObject *shape, *strides; /* tuples */
} array_layout;

typedef struct output_request {
    kiln_op *op;
    int64_t op_serial; /* no op of another spec has had it */
    const kiln_arg *args;
    size_t arg_count;
    const char *output;
} output_request;

/* The layout needs layout_release only if this succeeds. */
bool layout_find(const output_request *asked, array_layout *found);
void layout_release(const array_layout *layout);

/* ---- arrays.c -------------------------------------------------------------------------------- */

/* How to read the arrays of one type. It lives as long as the process. */
typedef struct reader {
    PyObject *framework;             /* a kiln._arrays.Framework */
    const dlpack_exchange *exchange; /* NULL: the framework exports a capsule */
    bool is_pytorch;
    PyObject *export, *current_stream, *allocate, *constant; /* the framework's methods */
} reader;

typedef struct array_view {
    kiln_tensor tensor;
    int device; /* 0 is the host, and 1 + N is GPU N */
    bool is_bool;
    PyObject *capsule; /* this or the next, if either, keeps the export alive */
    dlpack_versioned *managed;
} array_view;

bool arrays_start(PyObject *describe_type);
const reader *reader_of(PyObject *array);
/* The view needs view_release only if this succeeds. */
bool view_read(const reader *how, PyObject *array, bool written, array_view *view);
void view_release(array_view *view);
/* A new array, or NULL with an exception. */
PyObject *array_allocate(const reader *how, PyObject *like, const array_layout *layout, int device,
                         PyObject *device_name);
bool array_current_stream(const reader *how, int device, PyObject *device_name, void **stream);

/* ---- pytorch.c ------------------------------------------------------------------------------- */

bool pytorch_start(PyObject *hooks);
/* Whether no tracer, dispatch mode or forward-mode level is active in this thread. */
bool pytorch_is_eager(bool *records_gradients);
/* Whether memory holds the tensor's values as `view` describes them, and no gradient is at stake.
 */
bool pytorch_is_plain(PyObject *tensor, const kiln_tensor *view, bool records_gradients);
/* NULL with no exception when the device is not the current one. */
PyObject *pytorch_allocate(const array_layout *layout, int device);
bool pytorch_note_write(PyObject *tensor);

/* ---- launch.c -------------------------------------------------------------------------------- */

typedef struct native_library {
    __typeof__(kiln_launch) *launch;
    __typeof__(kiln_infer_layout) *infer_layout;
    __typeof__(kiln_dtype_size) *dtype_size;
    PyObject *raise_failure; /* takes a status */
    uint64_t epoch;          /* counts closed contexts, whose ops are gone */
} native_library;

extern native_library library;

PyObject *launcher_create(PyObject *module, PyObject *arguments);
PyObject *launcher_launch(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* An array that cannot be read declines the call. An interrupt stays set. */
static inline bool decline(void) {
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
    return false;
}
