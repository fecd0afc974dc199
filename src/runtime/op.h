#pragma once

#include "runtime/context.h"

enum { KERNEL_BUCKETS = 32 };

/* Launches read these without a lock: an entry is complete before it is linked, and stays. */
typedef struct op_kernel {
    struct op_kernel *next;
    variant key;
    _Atomic(void *) function;
    atomic_bool absent;         /* it could not be had, and a launch falls back at once */
    atomic_bool asked, settled; /* a fetch in the background has been asked for; and has ended */
    bool fetching;              /* under the op's lock */
} op_kernel;

struct kiln_op {
    kiln_context *context;
    spec *spec;
    uint64_t serial; /* no other op of the context has had it */
    unsigned tag;
    struct recording *recording;       /* NULL unless its context records */
    const char *reference, *overrides; /* as they were given, or NULL */
    atomic_bool told_passed_over, told_fallback, told_downgrade;

    atomic_int references;           /* the caller's, and one for each fetch in the background */
    atomic_bool freed;               /* the caller's is gone */
    _Atomic uint32_t general_dtypes; /* whose general kernel has been loaded, to stand in later */

    pthread_mutex_t lock; /* for adding kernels; never held while one is fetched */
    pthread_cond_t fetched;
    arena pool;
    _Atomic(op_kernel *) kernels[KERNEL_BUCKETS];
};

struct kiln_workload {
    const spec *spec;
    arena pool;
    workload call;
    kiln_arg args[MAX_OPERANDS];
    size_t count;
    text description;
};

/* Puts the op's name before the message of a failed status. */
static inline kiln_status op_status(const kiln_op *op, kiln_status status) {
    if (status != KILN_OK) error_prefix("%s: ", op->spec->name);
    return status;
}

void op_release(kiln_op *op);

/* The op's dtypes among `wanted` (0: all), refusing a set that leaves none. */
kiln_status op_dtypes(const kiln_op *op, uint64_t wanted, uint32_t *dtypes);
/* Refuses a workload that was made for another op. */
kiln_status op_check_workload(const kiln_op *op, const kiln_workload *shapes);

/* As plan_check, and tells the log of a tile that was passed over. */
kiln_status op_check_plan(kiln_op *op, const plan *made);
static inline kiln_status op_plan_for(kiln_op *op, const call *bound, const target *gpu,
                                      plan *made) {
    plan_call(bound, gpu, made);
    return op_check_plan(op, made);
}
static inline kiln_status op_plan(kiln_op *op, const call *bound, plan *made) {
    return op_plan_for(op, bound, &op->context->device->target, made);
}
