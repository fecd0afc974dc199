/* What the tests that sweep one family share: PROGRAM emulator|gpu [SHARD SHARDS [FILTER]] */
#pragma once

#include "family/family.h"
#include "harness.h"
#include "runtime/op.h"

extern kiln_context *context;
extern bool on_gpu, full; /* the latter is KILN_TEST_FULL */
extern uint64_t shard, shards;

#define PICK(seed, list) (list)[random_next(seed) % COUNT_OF(list)]

/* `fields` are the op's overrides, for the message. */
void check_workload(kiln_op *op, const char *fields, const workload *shapes, uint64_t seed);

/* Whether a step of the call's plan has the strategy of this name. */
bool plans_kernel(kiln_op *op, const workload *shapes, const char *kernel);

/* Makes up a call from the seed, pinned to the kernel, and checks it if `run` is set. Gives whether
 * the plan has that kernel, since a pin that does not suit the call is passed over. */
typedef bool random_call(const char *kernel, uint64_t seed, bool run);

/* The end of a random_call whose inputs have their shapes. It frees the op and its `fields`. */
bool finish_random_call(kiln_op *op, text *fields, workload *call, const char *kernel,
                        uint64_t seed, bool run);

/* Deals the seeds below `count` to the kernels in turn, and each kernel must take `least_percent`
 * of its own. A shard runs only its part of the calls, but plans them all. */
void check_random_calls(random_call *make_call, const char *const *kernels, size_t kernel_count,
                        uint64_t count, uint64_t least_percent);

int run_sweeps(int argc, char **argv, const struct CMUnitTest *tests, size_t count);
