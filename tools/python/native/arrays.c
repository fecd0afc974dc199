/* Reading and allocating arrays, through DLPack. */
#include "native.h"

/* From a type to None, or to (framework, exchange or None, hooks or None). */
static PyObject *describe;
static PyObject *readers; /* by type, in capsules */

bool arrays_start(PyObject *describe_type) {
    describe = Py_NewRef(describe_type);
    readers = PyDict_New();
    return readers != NULL;
}

static bool fill_reader(reader *made, PyObject *description) {
    PyObject *exchange, *hooks;
    if (!PyArg_ParseTuple(description, "OOO", &made->framework, &exchange, &hooks)) return false;
    if (exchange != Py_None) {
        made->exchange = PyCapsule_GetPointer(exchange, "dlpack_exchange_api");
        if (!made->exchange || made->exchange->header.version.major != DLPACK_MAJOR) return false;
    }
    made->is_pytorch = hooks != Py_None;
    PyObject *framework = made->framework;
    return (!made->is_pytorch || pytorch_start(hooks)) &&
           (made->exchange || (made->export = PyObject_GetAttrString(framework, "export"))) &&
           (made->current_stream = PyObject_GetAttrString(framework, "current_stream")) &&
           (made->allocate = PyObject_GetAttrString(framework, "allocate")) &&
           (made->constant = PyObject_GetAttrString(framework, "constant"));
}

static PyObject *add_reader(PyObject *type) {
    PyObject *description = PyObject_CallFunctionObjArgs(describe, type, NULL), *capsule = NULL;
    if (!description) return NULL;
    reader *made = description == Py_None ? NULL : PyMem_Calloc(1, sizeof *made);
    if (made && fill_reader(made, description)) capsule = PyCapsule_New(made, NULL, NULL);
    const bool kept = capsule && PyDict_SetItem(readers, type, capsule) == 0;
    if (kept)
        Py_INCREF(made->framework);
    else
        PyMem_Free(made);
    Py_XDECREF(capsule);
    Py_DECREF(description);
    return kept ? capsule : NULL;
}

const reader *reader_of(PyObject *array) {
    PyObject *type = (PyObject *)Py_TYPE(array), *capsule = PyDict_GetItemWithError(readers, type);
    if (!capsule && !PyErr_Occurred()) capsule = add_reader(type);
    if (capsule) return PyCapsule_GetPointer(capsule, NULL);
    decline();
    return NULL;
}

static kiln_dtype dtype_of(const dlpack_tensor *from) {
    static const struct {
        uint8_t code, bits;
        kiln_dtype dtype;
    } known[] = {
        {DLPACK_BFLOAT, 16, KILN_BF16}, {DLPACK_FLOAT, 16, KILN_F16},
        {DLPACK_FLOAT, 32, KILN_F32},   {DLPACK_FLOAT, 64, KILN_F64},
        {DLPACK_INT, 8, KILN_I8},       {DLPACK_INT, 16, KILN_I16},
        {DLPACK_INT, 32, KILN_I32},     {DLPACK_INT, 64, KILN_I64},
        {DLPACK_UINT, 8, KILN_U8},      {DLPACK_UINT, 16, KILN_U16},
        {DLPACK_UINT, 32, KILN_U32},    {DLPACK_BOOL, 8, KILN_U8},
        {DLPACK_E5M2, 8, KILN_F8_E5M2}, {DLPACK_E4M3FN, 8, KILN_F8_E4M3},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known && from->dtype.lanes == 1; i++)
        if (known[i].code == from->dtype.code && known[i].bits == from->dtype.bits)
            return known[i].dtype;
    return KILN_NO_DTYPE;
}

static bool convert(const dlpack_tensor *from, array_view *view) {
    kiln_tensor *to = &view->tensor;
    const int32_t type = from->device.device_type, index = from->device.device_id;
    const bool on_gpu = type == DLPACK_CUDA && index >= 0 && index < MAX_DEVICES - 1;
    to->dtype = dtype_of(from);
    if (!to->dtype || from->ndim < 0 || from->ndim > KILN_MAX_RANK ||
        !(on_gpu || type == DLPACK_CPU))
        return false;
    view->device = on_gpu ? 1 + index : 0;
    view->is_bool = from->dtype.code == DLPACK_BOOL;
    to->data = from->data ? (char *)from->data + from->byte_offset : NULL;
    to->rank = from->ndim;
    uint64_t dense = 1; /* it wraps only for a shape that the library refuses */
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        to->shape[axis] = from->shape[axis];
        to->strides[axis] = from->strides ? from->strides[axis] : (int64_t)dense;
        dense *= (uint64_t)from->shape[axis];
    }
    return true;
}

/* PyTorch has no read-only tensors, so the interface that allocates nothing will do. */
static bool read_borrowed(const dlpack_exchange *exchange, PyObject *array, array_view *view) {
    dlpack_tensor described;
    return exchange->dltensor_from_py_object_no_sync(array, &described) == 0 &&
           convert(&described, view);
}

static bool read_managed(const dlpack_exchange *exchange, PyObject *array, bool written,
                         array_view *view) {
    dlpack_versioned *managed = NULL;
    if (exchange->managed_tensor_from_py_object_no_sync(array, &managed) != 0) return false;
    view->managed = managed;
    return managed && managed->version.major == DLPACK_MAJOR &&
           !(written && managed->flags & (DLPACK_READ_ONLY | DLPACK_COPIED)) &&
           convert(&managed->dl_tensor, view);
}

/* The capsule keeps its name, so its own destructor ends the export. What it points to starts
 * with the tensor. */
static bool read_capsule(PyObject *export, PyObject *array, array_view *view) {
    view->capsule = PyObject_CallFunctionObjArgs(export, array, NULL);
    const dlpack_tensor *described =
        view->capsule ? PyCapsule_GetPointer(view->capsule, "dltensor") : NULL;
    return described && convert(described, view);
}

bool view_read(const reader *how, PyObject *array, bool written, array_view *view) {
    view->capsule = NULL;
    view->managed = NULL;
    if (how->is_pytorch ? read_borrowed(how->exchange, array, view)
        : how->exchange ? read_managed(how->exchange, array, written, view)
                        : read_capsule(how->export, array, view))
        return true;
    view_release(view);
    return decline();
}

void view_release(array_view *view) {
    if (!view->capsule && !view->managed) return;
    PyObject *type, *value, *traceback; /* a deleter may run Python */
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(view->capsule);
    if (view->managed && view->managed->deleter) view->managed->deleter(view->managed);
    PyErr_Restore(type, value, traceback);
}

PyObject *array_allocate(const reader *how, PyObject *like, const array_layout *layout, int device,
                         PyObject *device_name) {
    PyObject *made = how->is_pytorch ? pytorch_allocate(layout, device) : NULL;
    if (made || PyErr_Occurred()) return made;
    return PyObject_CallFunction(how->allocate, "OOOiO", like, layout->shape, layout->strides,
                                 (int)layout->dtype, device_name);
}

bool array_current_stream(const reader *how, int device, PyObject *device_name, void **stream) {
    if (how->exchange)
        return how->exchange->current_work_stream(DLPACK_CUDA, device - 1, stream) == 0;
    PyObject *address = PyObject_CallFunctionObjArgs(how->current_stream, device_name, NULL);
    *stream = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    return !PyErr_Occurred();
}
