#pragma once

#include "jit/cache.h"
#include "jit/nvrtc.h"
#include "runtime/choices.h"

#include <pthread.h>

enum { MODULE_BUCKETS = 256 };

/* A kernel on the device. Ops whose source is the same share it. */
typedef struct loaded_module {
    struct loaded_module *next;
    cache_key key;
    void *function;
} loaded_module;

/* A fault_record's tag stands for one of these. */
typedef struct op_name {
    struct op_name *next;
    unsigned tag;
    const char *name;
} op_name;

struct kiln_context {
    device *device;
    char arch[16];
    logger log;
    cache cache;
    const char *record_folder; /* NULL unless KILN_RECORD names one */
    atomic_bool told_unrecorded, reserved_scratch;
    atomic_bool runs_small_clusters; /* the driver has said so, and it holds for every stream */
    bool strict, refuses_code, background;
    atomic_uint_fast64_t compiles, cache_hits, fallbacks, downgrades, stand_ins;
    atomic_uint_fast64_t ops_made;
    choice_table *choices; /* NULL on a device that launches no kernels */

    pthread_mutex_t lock; /* for what follows; never held while compiling */
    arena pool;
    loaded_module *modules[MODULE_BUCKETS];
    op_name *names;
};

/* Takes the device, also when it fails. */
kiln_status context_create(device *opened, const kiln_options *options, kiln_context **context);
void context_free(kiln_context *context);
/* The number by which a fault_record names an op. */
kiln_status context_tag(kiln_context *context, const char *name, unsigned *tag);
/* Reports a bad id that a launch has met, once. */
kiln_status context_poll(kiln_context *context);

/* Logs a failure of a function that frees, and so has no status to give. */
void context_warn(const kiln_context *context, kiln_status status);

/* Refuses NULL, and a context that has only an architecture. */
kiln_status context_need_device(const kiln_context *context);
/* Refuses the CPU device. */
kiln_status context_need_kernels(const kiln_context *context);

/* Opens NVRTC, so a call whose kernels are cached must not ask. */
static inline const nvrtc_facts *context_nvrtc(const kiln_context *context) {
    return nvrtc_open(context->device->driver_version);
}
