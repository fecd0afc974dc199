/* What the tests that sweep one family share: PROGRAM emulator|gpu [SHARD SHARDS [FILTER]] */
#pragma once

#include "api/op.h"
#include "family/family.h"
#include "harness.h"

extern kiln_context *context;
extern bool on_gpu;
extern uint64_t shard, shards;

#define PICK(seed, list) (list)[random_next(seed) % COUNT_OF(list)]

/* `fields` are the op's overrides, for the message. */
void check_workload(kiln_op *op, const char *fields, const workload *shapes, uint64_t seed);

/* Plans every tile of a built-in's search space, for the workload that `call_for` gives. Building
 * them all takes minutes, so one in `every` is run, and with KILN_TEST_FULL each. */
void check_search_space(const char *name, const char *(*call_for)(const tile *), uint64_t every);

int run_sweeps(int argc, char **argv, const struct CMUnitTest *tests, size_t count);
