/* A launch: find or make the call's choice, and then queue it. */
#pragma once

#include "runtime/op.h"

/* For a context with a device. */
kiln_status op_launch(kiln_op *op, const kiln_arg *args, size_t count, kiln_stream stream);
/* Makes the choice that a launch would, on a device with kernels, and queues nothing. */
kiln_status op_prepare(kiln_op *op, call *bound, size_t *scratch_bytes);
/* Queues work whose plan and functions the caller has found. On the CPU device it has neither. */
kiln_status op_queue(const kiln_op *op, launch *work, kiln_stream stream);
