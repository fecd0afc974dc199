/* What kiln needs of a device. The CUDA driver, the CPU and the tests' emulator each provide it. */
#pragma once

#include "jit/image.h"
#include "plan/plan.h"

typedef struct device device;

/* A kernel to load. A device that `takes_source` gets no image. */
typedef struct kernel_code {
    const step *step;
    const char *source;
    const kernel_image *image;
} kernel_code;

typedef struct launch {
    const call *call;
    plan *plan; /* NULL on a device that runs the reference. A launch binds it in place */
    void *functions[MAX_STEPS];
    unsigned tag; /* names the op in a fault_record */
} launch;

typedef struct device_ops {
    /* The device is gone even when this fails. */
    kiln_status (*close)(device *self);
    /* Fails when the process can no longer use the device. */
    kiln_status (*check)(device *self);
    /* The function lives until `close`. */
    kiln_status (*load)(device *self, const kernel_code *code, void **function);
    kiln_status (*launch)(device *self, const launch *work, kiln_stream stream);
    kiln_status (*synchronize)(device *self, kiln_stream stream);

    kiln_status (*alloc)(device *self, size_t bytes, void **memory);
    kiln_status (*free)(device *self, void *memory);
    kiln_status (*copy)(device *self, void *to, const void *from, size_t bytes, kiln_stream stream);
    kiln_status (*fill)(device *self, void *to, uint8_t byte, size_t bytes, kiln_stream stream);

    kiln_status (*stream_create)(device *self, kiln_stream *stream);
    kiln_status (*stream_free)(device *self, kiln_stream stream);
    kiln_status (*stream_wait)(device *self, kiln_stream stream, kiln_event event);
    kiln_status (*event_create)(device *self, kiln_event *event);
    kiln_status (*event_free)(device *self, kiln_event event);
    kiln_status (*event_record)(device *self, kiln_event event, kiln_stream stream);
    kiln_status (*event_elapsed)(device *self, kiln_event start, kiln_event end,
                                 double *microseconds);

    kiln_status (*capture_begin)(device *self, kiln_stream stream);
    kiln_status (*capture_end)(device *self, kiln_stream stream, kiln_graph *graph);
    kiln_status (*graph_launch)(device *self, kiln_graph graph, kiln_stream stream);
    kiln_status (*graph_free)(device *self, kiln_graph graph);

    /* The largest cluster of such blocks that can run on the stream. A MIG instance or a green
     * context may offer less than the architecture does. NULL: always as much. */
    kiln_status (*largest_cluster)(device *self, const step *which, void *function,
                                   kiln_stream stream, int *blocks);
    /* These two are NULL on a device that compiles nothing in the background. The second gives a
     * stream the most scratch memory that it may keep, so that no launch waits for a pool to grow.
     */
    kiln_status (*is_capturing)(device *self, kiln_stream stream, bool *capturing);
    kiln_status (*reserve_scratch)(device *self, kiln_stream stream);
} device_ops;

struct device {
    const device_ops *ops; /* NULL for an architecture, which is only planned for */
    char label[16], name[128];
    target target;
    int driver_version;
    size_t l2_bytes;
    uint32_t shared_limit; /* the most bytes of shared memory for one block */
    bool takes_source;
    fault_record *fault; /* in host memory */
};

kiln_status cuda_open(int index, device **opened);
/* `name` reads like "sm_90". */
kiln_status architecture_open(const char *name, device **opened);
kiln_status device_close(device *self);

/* Fills the bindings of the work's plan, and yields the values for its tensor maps. */
bound_values launch_bind(const launch *work, uint64_t scratch, uint64_t fault);
