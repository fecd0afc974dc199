#include "device/host.h"

#include <stdio.h>
#include <time.h>

enum { ALIGNMENT = 256 };

/* A launch with its own copy of all that it points to. */
typedef struct kept_launch {
    launch work;
    call bound;
    kiln_tensor tensors[MAX_OPERANDS], workspace;
    plan steps;
} kept_launch;

/* A launch; else a copy when `from` is set; else a fill. */
typedef struct task {
    struct task *next;
    kept_launch *launch;
    void *to;
    const void *from;
    uint8_t byte;
    size_t bytes;
} task;

typedef struct host_graph {
    task *first, *last;
} host_graph;

typedef struct host_stream {
    host_graph *capture;
} host_stream;

static host_graph *capture_of(kiln_stream stream) {
    return stream ? ((host_stream *)stream)->capture : NULL;
}

static void drop_launch(kept_launch *kept) {
    if (kept) spec_release((spec *)kept->bound.spec);
    free(kept);
}

static kept_launch *keep_launch(const launch *work) {
    kept_launch *kept = malloc(sizeof *kept);
    if (!kept) return NULL;
    kept->work = *work;
    kept->bound = *work->call;
    kept->work.call = &kept->bound;
    for (int i = 0; i < kept->bound.spec->tensor_count; i++) {
        if (!kept->bound.tensors[i]) continue;
        kept->tensors[i] = *kept->bound.tensors[i];
        kept->bound.tensors[i] = &kept->tensors[i];
    }
    if (kept->bound.workspace)
        kept->bound.workspace =
            memcpy(&kept->workspace, kept->bound.workspace, sizeof kept->workspace);
    if (work->plan) kept->work.plan = memcpy(&kept->steps, work->plan, sizeof kept->steps);
    spec_retain((spec *)kept->bound.spec);
    return kept;
}

static kiln_status record(host_graph *graph, task next) {
    task *kept = malloc(sizeof *kept);
    if (!kept) {
        drop_launch(next.launch);
        return FAIL_MEMORY();
    }
    *kept = next;
    kept->next = NULL;
    *(graph->last ? &graph->last->next : &graph->first) = kept;
    graph->last = kept;
    return KILN_OK;
}

static kiln_status launch_work(device *self, const launch *work, kiln_stream stream) {
    if (!capture_of(stream)) return ((host_device *)self)->run(self, work);
    kept_launch *kept = keep_launch(work);
    return kept ? record(capture_of(stream), (task){.launch = kept}) : FAIL_MEMORY();
}

static kiln_status move_bytes(task move, kiln_stream stream) {
    if (capture_of(stream)) return record(capture_of(stream), move);
    if (move.from)
        memmove(move.to, move.from, move.bytes);
    else
        memset(move.to, move.byte, move.bytes);
    return KILN_OK;
}

static kiln_status copy(device *self, void *to, const void *from, size_t bytes,
                        kiln_stream stream) {
    (void)self;
    return move_bytes((task){.to = to, .from = from, .bytes = bytes}, stream);
}

static kiln_status fill(device *self, void *to, uint8_t byte, size_t bytes, kiln_stream stream) {
    (void)self;
    return move_bytes((task){.to = to, .byte = byte, .bytes = bytes}, stream);
}

static kiln_status graph_launch(device *self, kiln_graph graph, kiln_stream stream) {
    for (const task *each = ((host_graph *)graph)->first; each; each = each->next)
        TRY(each->launch ? launch_work(self, &each->launch->work, stream)
                         : move_bytes(*each, stream));
    return KILN_OK;
}

static kiln_status graph_free(device *self, kiln_graph graph) {
    (void)self;
    for (task *each = graph ? ((host_graph *)graph)->first : NULL, *next; each; each = next) {
        next = each->next;
        drop_launch(each->launch);
        free(each);
    }
    free(graph);
    return KILN_OK;
}

static kiln_status make(size_t size, void **object) {
    *object = calloc(1, size);
    return *object ? KILN_OK : FAIL_MEMORY();
}

static kiln_status synchronize(device *self, kiln_stream stream) {
    (void)self;
    return capture_of(stream) ? FAIL(KILN_ERROR_ARGUMENT, "the stream is capturing") : KILN_OK;
}

static kiln_status capture_begin(device *self, kiln_stream stream) {
    TRY(synchronize(self, stream));
    return make(sizeof(host_graph), (void **)&((host_stream *)stream)->capture);
}

static kiln_status capture_end(device *self, kiln_stream stream, kiln_graph *graph) {
    (void)self;
    if (!capture_of(stream)) return FAIL(KILN_ERROR_ARGUMENT, "the stream is not capturing");
    *graph = capture_of(stream);
    ((host_stream *)stream)->capture = NULL;
    return KILN_OK;
}

static kiln_status alloc(device *self, size_t bytes, void **memory) {
    (void)self;
    return bytes < SIZE_MAX / 2 && posix_memalign(memory, ALIGNMENT, bytes) == 0 ? KILN_OK
                                                                                 : FAIL_MEMORY();
}

static kiln_status release(device *self, void *object) {
    (void)self;
    free(object);
    return KILN_OK;
}

static kiln_status stream_create(device *self, kiln_stream *stream) {
    (void)self;
    return make(sizeof(host_stream), stream);
}

static kiln_status stream_free(device *self, kiln_stream stream) {
    graph_free(self, capture_of(stream));
    return release(self, stream);
}

/* Work that has been queued is done, so only a capture could have anything to wait for. */
static kiln_status stream_wait(device *self, kiln_stream stream, kiln_event event) {
    (void)self, (void)stream, (void)event;
    return KILN_OK;
}

static kiln_status event_create(device *self, kiln_event *event) {
    (void)self;
    return make(sizeof(struct timespec), event);
}

static kiln_status event_record(device *self, kiln_event event, kiln_stream stream) {
    if (capture_of(stream))
        return FAIL(KILN_ERROR_UNSUPPORTED, "the %s device cannot capture events", self->label);
    clock_gettime(CLOCK_MONOTONIC, event);
    return KILN_OK;
}

static kiln_status event_elapsed(device *self, kiln_event start, kiln_event end,
                                 double *microseconds) {
    (void)self;
    const struct timespec *from = start, *to = end;
    *microseconds =
        1e6 * (double)(to->tv_sec - from->tv_sec) + 1e-3 * (double)(to->tv_nsec - from->tv_nsec);
    return KILN_OK;
}

static kiln_status check(device *self) { return synchronize(self, NULL); }

static kiln_status load(device *self, const kernel_code *code, void **function) {
    return ((host_device *)self)->load(self, code, function);
}

static kiln_status close_device(device *self) { return release(self, self); }

static const device_ops host_ops = {
    close_device, check,      load,         launch_work,   synchronize,   alloc,
    release,      copy,       fill,         stream_create, stream_free,   stream_wait,
    event_create, release,    event_record, event_elapsed, capture_begin, capture_end,
    graph_launch, graph_free, NULL,         NULL,          NULL,
};

kiln_status host_open(const char *label, const char *name, host_device **opened) {
    host_device *self = calloc(1, sizeof *self);
    if (!self) return FAIL_MEMORY();
    self->base.ops = &host_ops;
    self->base.fault = &self->fault;
    self->base.shared_limit = UINT32_MAX;
    snprintf(self->base.label, sizeof self->base.label, "%s", label);
    snprintf(self->base.name, sizeof self->base.name, "%s", name);
    *opened = self;
    return KILN_OK;
}
