/* Chooses a kernel's tile, cluster and splits of k by a model of the time. */
#pragma once

#include "family/matmul/kernels.h"

#define NOT_SPLIT "a routed product does not split k"

/* The fastest that keeps the values of `wanted`, which names a kernel. Else why there is none. */
const char *schedule_choose(const problem *work, const target *gpu, const tile *wanted,
                            schedule *best);
/* Replaces a schedule of wgmma where hiding the epilogue is faster. */
void offer_pingpong(const problem *work, const target *gpu, schedule *best);
/* Adds its steps. It uses up the problem and the schedule. */
void plan_schedule(problem *work, const target *gpu, schedule *how, plan *made);
