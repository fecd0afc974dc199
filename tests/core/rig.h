/* One context and one op, f32 "add", on the fake driver, with the cache in ./cache. */
#pragma once

#include "fake/driver_state.h"
#include "fixture.h"
#include "spy.h"

#define F32_ONLY "{'dtypes': ['f32']}"
#define BF16_ONLY "{'dtypes': ['bf16']}"

typedef struct test_rig {
    kiln_context *context;
    kiln_op *op;
    int warnings, notices;
    char warning[ERROR_CAPACITY]; /* the latest */
} test_rig;

extern test_rig rig;
extern driver_state *gpu;

/* run_isolated; each test also fails if it ends with the driver misused or its objects leaked. */
int run_on_fake_driver(struct CMUnitTest *tests, size_t count);

/* Each closes what was open. The options' size and log are filled in. */
void rig_open_with(kiln_options options, const char *spec, const char *overrides);
void rig_open(void);
void rig_close(void);
kiln_context_info rig_counts(void);

/* The fake reads no tensor, so these addresses have no memory behind them. */
#define A_ADDRESS ((uintptr_t)1 << 44)
#define B_ADDRESS ((uintptr_t)2 << 44)
#define OUT_ADDRESS ((uintptr_t)3 << 44)

typedef struct add_call {
    kiln_tensor a, b, out;
} add_call;

add_call contiguous_call(int rank, const int64_t *shape);
kiln_status launch_call(kiln_op *op, const add_call *call, kiln_stream stream);
/* A contiguous call of the rig's op. */
kiln_status launch_add(int64_t length, kiln_stream stream);
/* A call of a kind for which no fast kernel is precompiled. */
kiln_status launch_unusual(void);

/* Prepares the rig's op for a workload, written with ' for ". */
kiln_status prepare_json(const char *quoted);

/* Launches one, with its tensor i at (i + 1) * A_ADDRESS + shift. */
kiln_status launch_json(const char *quoted, uintptr_t shift, kiln_stream stream);
bool latest_launch_has(uint64_t word);

/* These take effect only before the process first needs NVRTC. */
void use_no_nvrtc(void);
void use_fake_nvrtc(void);
bool nvrtc_is_loaded(void);

/* Each fills ./cache from another process, so that this one has not loaded NVRTC. */
void precompile_elsewhere(const char *arch, const char *overrides);
void precompile_on_fake_nvrtc(const char *spec, const char *overrides); /* for sm_90 */
void launch_elsewhere(void);

/* Hidden ones too. `first`, unless NULL, gets the path of one. */
int count_files(const char *folder, text *first);
