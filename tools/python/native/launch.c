/* A launcher holds what a call needs to know of one op. */
#include "native.h"

enum { ROLE_WORKSPACE = KILN_ROLE_SCALAR + 1 };

typedef struct operand {
    PyObject *name; /* interned */
    const char *text;
    int role, optional;
    int shares_dtype; /* a tensor that has the call's dtype */
    int converted;    /* an output that a bool array would not hold as bools */
} operand;

/* The library's op for one device, as Op._route last gave it. */
typedef struct route {
    kiln_op *op;
    PyObject *device_name, *framework;
    uint64_t epoch;
} route;

typedef struct launcher {
    operand operands[MAX_ARGUMENTS];
    int positions[MAX_ARGUMENTS]; /* the operand that each positional argument is */
    int operand_count, position_count;
    int64_t serial;
    route routes[MAX_DEVICES];
} launcher;

typedef struct call {
    const launcher *op;
    PyObject *values[MAX_ARGUMENTS]; /* by operand; NULL: left out */
    uint64_t allocated;              /* the values that the call owns */
    kiln_arg args[MAX_ARGUMENTS];
    array_view views[MAX_ARGUMENTS];
    size_t arg_count, view_count;
    PyObject *first; /* the first array, whose framework and device are the call's */
    const reader *reader;
    kiln_dtype dtype; /* of an array that shares the call's, if any */
    uint64_t numbers; /* the inputs that are given as numbers */
    bool records_gradients;
} call;

static void launcher_free(PyObject *capsule) {
    launcher *op = PyCapsule_GetPointer(capsule, NULL);
    for (int i = 0; i < op->operand_count; i++) Py_DECREF(op->operands[i].name);
    for (int i = 0; i < MAX_DEVICES; i++) Py_XDECREF(op->routes[i].device_name);
    PyMem_Free(op);
}

static bool add_operand(launcher *op, PyObject *fields) {
    operand *added = &op->operands[op->operand_count];
    const char *name;
    int position;
    if (!PyArg_ParseTuple(fields, "sipppi", &name, &added->role, &added->optional,
                          &added->shares_dtype, &added->converted, &position) ||
        !(added->name = PyUnicode_InternFromString(name)))
        return false;
    if (position >= 0 && position < MAX_ARGUMENTS) {
        op->positions[position] = op->operand_count;
        op->position_count++;
    }
    op->operand_count++;
    added->text = PyUnicode_AsUTF8AndSize(added->name, NULL);
    return added->text != NULL;
}

PyObject *launcher_create(PyObject *Py_UNUSED(module), PyObject *arguments) {
    static int64_t created;
    const Py_ssize_t count = PyTuple_Size(arguments);
    if (count > MAX_ARGUMENTS) return PyErr_Format(PyExc_ValueError, "%zd operands", count);
    launcher *op = PyMem_Calloc(1, sizeof *op);
    if (!op) return PyErr_NoMemory();
    op->serial = ++created;
    PyObject *capsule = PyCapsule_New(op, NULL, launcher_free);
    if (!capsule) PyMem_Free(op);
    for (Py_ssize_t i = 0; i < count && capsule; i++)
        if (!add_operand(op, PyTuple_GetItem(arguments, i))) Py_CLEAR(capsule);
    return capsule;
}

static int find_operand(const launcher *op, PyObject *name) {
    for (int i = 0; i < op->operand_count; i++)
        if (op->operands[i].name == name) return i;
    for (int i = 0; i < op->operand_count && PyUnicode_CheckExact(name); i++)
        if (PyUnicode_Compare(op->operands[i].name, name) == 0) return i;
    return -1;
}

static bool gather(call *made, PyObject *inputs, PyObject *named) {
    const launcher *op = made->op;
    const Py_ssize_t count = PyTuple_Size(inputs);
    if (count > op->position_count) return false;
    for (Py_ssize_t i = 0; i < count; i++)
        made->values[op->positions[i]] = PyTuple_GetItem(inputs, i);
    PyObject *name, *value;
    for (Py_ssize_t place = 0; PyDict_Next(named, &place, &name, &value);) {
        const int index = find_operand(op, name);
        if (index < 0 || made->values[index]) return false;
        made->values[index] = value;
    }
    for (int i = 0; i < op->operand_count; i++)
        if (made->values[i] == Py_None) made->values[i] = NULL;
    return true;
}

static bool is_written(const operand *which) {
    return which->role != KILN_ROLE_INPUT && which->role != KILN_ROLE_SCALAR;
}

static bool is_number(PyObject *value) {
    return PyFloat_CheckExact(value) || PyLong_CheckExact(value) || PyBool_Check(value);
}

static bool add_scalar(call *made, int index) {
    PyObject *value = made->values[index];
    if (!is_number(value)) return false;
    const double scalar = PyFloat_AsDouble(value);
    if (scalar == -1 && PyErr_Occurred()) return decline();
    made->args[made->arg_count++] = (kiln_arg)KILN_SCALAR(made->op->operands[index].text, scalar);
    return true;
}

static bool add_view(call *made, int index, const reader *how) {
    const operand *which = &made->op->operands[index];
    array_view *view = &made->views[made->view_count];
    if (!view_read(how, made->values[index], is_written(which), view)) return false;
    made->view_count++;
    if (which->shares_dtype) made->dtype = view->tensor.dtype;
    made->args[made->arg_count++] = (kiln_arg)KILN_TENSOR(which->text, &view->tensor);
    return view->device == made->views[0].device && !(view->is_bool && which->converted);
}

static bool add_array(call *made, int index) {
    PyObject *array = made->values[index];
    const operand *which = &made->op->operands[index];
    if (is_number(array)) {
        made->numbers |= (uint64_t)1 << index;
        return which->role == KILN_ROLE_INPUT && which->shares_dtype;
    }
    const bool as_first = made->first && Py_TYPE(array) == Py_TYPE(made->first);
    const reader *how = as_first ? made->reader : reader_of(array);
    if (!how) return false;
    if (!made->first) {
        made->first = array;
        made->reader = how;
        if (how->is_pytorch && !pytorch_is_eager(&made->records_gradients)) return false;
    }
    return how->framework == made->reader->framework && add_view(made, index, how) &&
           (!how->is_pytorch || pytorch_is_plain(array, &made->views[made->view_count - 1].tensor,
                                                 made->records_gradients));
}

static bool add_given(call *made) {
    for (int i = 0; i < made->op->operand_count; i++) {
        const bool is_scalar = made->op->operands[i].role == KILN_ROLE_SCALAR;
        if (made->values[i] && !(is_scalar ? add_scalar : add_array)(made, i)) return false;
    }
    return made->first != NULL;
}

static bool update_route(route *known, PyObject *owner, const call *made) {
    PyObject *framework = made->reader->framework, *address, *device_name;
    const uint64_t epoch = library.epoch;
    if (known->op && known->epoch == epoch && known->framework == framework) return true;
    PyObject *answer = PyObject_CallMethod(owner, "_route", "iO", made->views[0].device, framework);
    const bool found =
        answer && answer != Py_None && PyArg_ParseTuple(answer, "OU", &address, &device_name);
    if (found) {
        /* The name never changes, and other threads' calls may have borrowed it. */
        if (!known->device_name) known->device_name = Py_NewRef(device_name);
        *known = (route){PyLong_AsVoidPtr(address), known->device_name, framework, epoch};
    }
    Py_XDECREF(answer);
    return found && known->op;
}

static bool find_stream(const call *made, const route *to, PyObject *named, void **stream) {
    const int device = made->views[0].device;
    *stream = NULL;
    if (named == Py_None)
        return device == 0 || array_current_stream(made->reader, device, to->device_name, stream);
    if (device == 0 || !PyLong_CheckExact(named)) return false;
    const long long address = PyLong_AsLongLong(named);
    if (address < 0) return decline();
    *stream = PyLong_AsVoidPtr(named);
    return true;
}

/* Takes an array that the framework has just made, or NULL. */
static bool add_new(call *made, int index, PyObject *array) {
    if (!array) return false;
    made->values[index] = array;
    made->allocated |= (uint64_t)1 << index;
    const reader *how = made->reader->is_pytorch ? made->reader : reader_of(array);
    return how && add_view(made, index, how);
}

/* Only in a floating call, where any number that a double holds will do. */
static bool add_numbers(call *made, const route *to, bool on_current_stream) {
    const kiln_dtype dtype = made->dtype;
    if (made->numbers && (!on_current_stream || dtype < KILN_F16 || dtype > KILN_F64)) return false;
    for (int i = 0; made->numbers >> i; i++) {
        if (!(made->numbers >> i & 1)) continue;
        const double number = PyFloat_AsDouble(made->values[i]);
        if (number == -1 && PyErr_Occurred()) return decline();
        if (!add_new(made, i,
                     PyObject_CallFunction(made->reader->constant, "OdiO", made->first, number,
                                           (int)dtype, to->device_name)))
            return false;
    }
    return true;
}

static bool add_missing_outputs(call *made, const route *to, bool on_current_stream) {
    for (int i = 0; i < made->op->operand_count; i++) {
        const operand *which = &made->op->operands[i];
        if (which->role != KILN_ROLE_OUTPUT || which->optional || made->values[i]) continue;
        const output_request asked = {to->op, made->op->serial, made->args, made->arg_count,
                                      which->text};
        array_layout layout;
        if (!on_current_stream || !layout_find(&asked, &layout)) return false;
        PyObject *array = array_allocate(made->reader, made->first, &layout, made->views[0].device,
                                         to->device_name);
        layout_release(&layout);
        if (!add_new(made, i, array)) return false;
    }
    return true;
}

/* A launch may compile, or wait for room in the driver's queue. */
static bool launch(const call *made, const route *to, void *stream) {
    PyThreadState *thread = PyEval_SaveThread();
    const kiln_status status = library.launch(to->op, made->args, made->arg_count, stream);
    PyEval_RestoreThread(thread);
    if (status != KILN_OK && status != KILN_ERROR_ARGUMENT)
        Py_XDECREF(PyObject_CallFunction(library.raise_failure, "i", (int)status));
    return status == KILN_OK;
}

/* Tells autograd of the writes, and gives the one written array or a tuple of them. */
static PyObject *finish(const call *made) {
    PyObject *written[MAX_ARGUMENTS];
    int count = 0;
    for (int i = 0; i < made->op->operand_count; i++) {
        const operand *which = &made->op->operands[i];
        if (!made->values[i] || !is_written(which)) continue;
        const bool given = !(made->allocated >> i & 1);
        if (given && made->reader->is_pytorch && !pytorch_note_write(made->values[i])) return NULL;
        if (which->role != ROLE_WORKSPACE) written[count++] = made->values[i];
    }
    if (count == 1) return Py_NewRef(written[0]);
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; i < count && tuple; i++) PyTuple_SetItem(tuple, i, Py_NewRef(written[i]));
    return tuple;
}

static PyObject *run(call *made, launcher *op, PyObject *owner, PyObject *named_stream) {
    if (!add_given(made) || !update_route(&op->routes[made->views[0].device], owner, made))
        return NULL;
    const route to = op->routes[made->views[0].device];
    void *stream;
    const bool launched = find_stream(made, &to, named_stream, &stream) &&
                          add_numbers(made, &to, named_stream == Py_None) &&
                          add_missing_outputs(made, &to, named_stream == Py_None) &&
                          launch(made, &to, stream);
    return launched ? finish(made) : NULL;
}

PyObject *launcher_launch(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                          Py_ssize_t count) {
    if (count != 5 || !PyTuple_Check(arguments[2]) || !PyDict_Check(arguments[3]))
        return PyErr_Format(PyExc_TypeError, "want a launcher, an op, a tuple, a dict, a stream");
    launcher *op = PyCapsule_GetPointer(arguments[0], NULL);
    if (!op) return NULL;
    call made; /* 9 KB, of which a call touches little */
    memset(made.values, 0, sizeof made.values);
    made.op = op;
    made.dtype = KILN_NO_DTYPE;
    made.allocated = made.numbers = made.arg_count = made.view_count = 0;
    made.first = NULL;
    PyObject *result = gather(&made, arguments[2], arguments[3])
                           ? run(&made, op, arguments[1], arguments[4])
                           : NULL;
    for (size_t i = 0; i < made.view_count; i++) view_release(&made.views[i]);
    for (int i = 0; i < op->operand_count; i++)
        if (made.allocated >> i & 1) Py_DECREF(made.values[i]);
    return result || PyErr_Occurred() ? result : Py_NewRef(Py_None);
}
