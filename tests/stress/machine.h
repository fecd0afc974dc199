/* The device that a stress test's one argument names: "gpu", "cpu", or "fake" for the fake driver.
 */
#pragma once

#include "fake/driver_state.h"
#include "harness.h"

extern kiln_context *context;
extern driver_state *fake; /* NULL on any other device. The fake runs no kernel. */

/* Exits when it cannot: with EXIT_SKIPPED if there is no GPU. */
void open_machine(int argc, char **argv);

/* A contiguous f32 tensor; of rank 1 when `rows` is 0, and of rank 0 when `columns` is too. */
kiln_tensor floats(void *data, int64_t rows, int64_t columns);
