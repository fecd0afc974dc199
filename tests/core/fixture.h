/* Processes, files and random numbers for the core tests. */
#pragma once

#include "harness.h"

#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

/* Runs each test in a process and an empty current folder of its own, since kiln looks for the
 * driver and NVRTC once a process. A test that hangs is killed. `setup` and `teardown` may be NULL.
 * Gives the exit status. */
int run_isolated(struct CMUnitTest *tests, size_t count, CMFixtureFunction setup,
                 CMFixtureFunction teardown);

/* `work` runs in a forked child, and may assert. */
pid_t start_child(void (*work)(void));
void finish_child(pid_t child);
static inline void in_child(void (*work)(void)) { finish_child(start_child(work)); }

void save(const char *path, const void *bytes, size_t length);
/* With ' for ". */
void save_json(const char *path, const char *quoted);
text load(const char *path);

/* The CUDA source of the first step of the op's first workload. */
text typical_source(kiln_op *op);

/* A number from `lowest` to `highest`. Every run draws the same sequence. */
int64_t draw(int64_t lowest, int64_t highest);
