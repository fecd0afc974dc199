/* A plan: the kernel launches that carry out one call.
 *
 * A plan follows from the spec, the target and the call's signature: its dtypes, shapes, strides
 * and alignments, and the scalars that the planner says it reads. It holds no address and no other
 * scalar. It lists the places where those go instead, so that one plan serves every call of that
 * signature. Making a plan allocates nothing. */
#pragma once

#include "base/embedded.h"
#include "plan/arch.h"
#include "plan/call.h"
#include "templates/device/fault_params.h"

#include <string.h>

enum {
    MAX_STEPS = 6,
    MAX_CONSTANT_LISTS = 3,
    MAX_CONSTANTS = 48,
    MAX_PARTS = 8,
    MAX_WGMMA_SHAPES = 2,
    MAX_STEP_BYTES = 4096, /* of parameters: what every architecture takes */
    MAX_PLAN_BYTES = 3 * MAX_STEP_BYTES,
    MAX_BINDINGS = MAX_STEPS * (MAX_OPERANDS + 2),
    MAX_TENSOR_MAPS = 16,
    MAX_PLAIN_PARAMETERS = 64, /* of a kernel that takes them one by one */
    GENERAL_KERNEL = 1,        /* each family lists its general kernel first */
};

#define MAX_BLOCKS ((int64_t)INT32_MAX)
#define TOO_MANY_BLOCKS "it needs more blocks than a grid has"

/* ---- Kernels --------------------------------------------------------------------------------- */

struct variant;

/* Fills the line "#pragma slot NAME" of a template. */
typedef struct slot_filler {
    const char *name;
    void (*fill)(text *out, const spec *op, const struct variant *kernel);
} slot_filler;

/* A kernel's template. A strategy is static, or lives in the settings of the spec that owns it. */
typedef struct strategy {
    const char *name;     /* as a tile's "kernel" spells it */
    const char *template; /* a name among `files`, or a path under templates/ */
    const char *entry;    /* the kernel function in it */
    /* NULL, or the slots that only its family can fill, ended by a NULL name. */
    const slot_filler *slots;
    /* NULL, or templates of its own, which are searched first. They end with a NULL name. */
    const embedded_file *files;
    /* NULL, or the NVRTC options that change its code, in place of kiln's; ended by NULL. */
    const char *const *options;
    /* It is plain CUDA C++ and follows none of kiln's conventions. `entry` is then a name
     * expression such as scale<float>, the source may include the toolkit's headers, and each
     * element of the step's one array is a parameter of its own, in the element's low bytes. */
    bool is_plain_cuda;
    /* It calls pdl_wait before it touches global memory, so it may start while the grid before it
     * drains. */
    bool pdl;
    bool arch_specific; /* built for sm_90a, say, whose PTX no other GPU runs */
} strategy;

/* One struct or array among a kernel's parameters. */
typedef struct parameter_part {
    const char *type; /* as CUDA spells it */
    const char *name; /* of an array; NULL for a struct, whose fields the kernel names directly */
    uint16_t count, element_bytes;
    uint32_t offset;
} parameter_part;

/* One form of the wgmma instruction, which multiplies 64 rows by `n` columns. */
typedef struct wgmma_shape {
    uint16_t n;
    uint8_t a_dtype, b_dtype;
    bool a_k_major, b_k_major;
    bool a_in_registers;
    bool used;
} wgmma_shape;

/* What the statements of expressions with coordinates or subscripts may assume. Zeros are safe. */
typedef struct vector_form {
    uint8_t lanes; /* that share work; `access` says how each linear index runs along them */
    bool guarded;  /* the kernel has another way for a vector that turns out irregular */
    bool stacked;  /* it evaluates rows in turn that share the spec's `long_sources` */
    bool narrow;   /* offsets within a tensor fit 32 bits */
} vector_form;

/* With the spec, all that decides a kernel's source. It is compared as bytes. */
typedef struct variant {
    const strategy *strategy;
    const char *constant_names[MAX_CONSTANT_LISTS]; /* each name is followed by a space */
    int32_t constants[MAX_CONSTANTS];
    parameter_part parts[MAX_PARTS];
    wgmma_shape wgmma[MAX_WGMMA_SHAPES];
    int32_t arch;
    uint32_t parameter_bytes;
    uint32_t shared_bytes; /* 0 when the kernel has none, or their count varies between launches */
    uint8_t dtype;         /* the call's */
    uint8_t real, accumulator; /* the dtypes of expressions, and of sums of products */
    uint8_t constant_count;
    vector_form vectors;
    uint8_t dtypes[MAX_OPERANDS]; /* by tensor */
    uint8_t access[MAX_OPERANDS]; /* by tensor and linear index: an access_kind */
    uint8_t unused[4];            /* in place of padding, whose bytes a copy need not keep */
} variant;

/* The value of one of its constants; 0 if it has none of that name. */
int32_t variant_constant(const variant *kernel, const char *name);

/* ---- Plans ----------------------------------------------------------------------------------- */

/* What a launch supplies: a value for each operand, numbered as they are, and then these. */
enum { SOURCE_SCRATCH = MAX_OPERANDS, SOURCE_FAULT_RECORD, SOURCE_FAULT_TAG, SOURCE_END };

/* A tensor's value is its address rounded down to a multiple of this. A plan knows the remainder,
 * and so every alignment that matters to a kernel. */
enum { ADDRESS_GRAIN = 256 };

/* So many bytes past the value of a source. */
typedef struct address {
    int64_t source, offset;
} address;

/* A place in a plan's parameters that each launch fills. */
typedef struct binding {
    uint32_t at;
    uint8_t source;
    bool encoded; /* of a tensor map: the place holds the driver's form by now */
    int64_t offset;
} binding;

typedef struct extents_yz {
    uint16_t y, z;
} extents_yz;

static inline uint32_t extent_x(uint32_t total, extents_yz others) {
    return total / ((uint32_t)others.y * others.z);
}

typedef struct step {
    variant kernel;
    uint32_t blocks, threads;
    uint32_t cluster; /* blocks that run together; above 1 only from sm_90 on */
    /* The other two axes of each. `blocks` counts along x alone, since a grid may pass 2^32 blocks;
     * `threads` and `cluster` count all three. */
    extents_yz grid_yz, block_yz, cluster_yz;
    uint32_t shared_bytes;
    uint32_t first_byte; /* of its parameters, among the plan's */
} step;

/* Where kernels report a bad id, as templates/device/fault_params.h describes. */
typedef struct fault_record {
    _Alignas(16) int64_t id;
    uint64_t source;
} fault_record;

typedef enum tile_origin { ORIGIN_PLANNER, ORIGIN_TUNED, ORIGIN_PINNED } tile_origin;

static inline const char *origin_name(tile_origin origin) {
    static const char *const names[] = {"planner", "tuned", "pinned"};
    return names[origin];
}

typedef struct plan {
    int arch;
    kiln_dtype dtype, real; /* the call's, and that of expressions and their scalars */
    tile tile;              /* complete: pinning it would give this plan */
    tile_origin origin;
    double cycles;           /* by the planner's model of time; 0 if it has none */
    const char *passed_over; /* why the spec's tile does not suit this call; else NULL */
    const char *overflow;    /* what the planner wrote too many of; the plan is then unusable */
    kiln_status refusal;     /* not KILN_OK: the planner has no kernel for the call, for `reason` */
    uint32_t zeroed_outputs; /* contiguous ones that a launch clears first, one bit an operand */
    size_t scratch_bytes;
    size_t zeroed_bytes; /* at the start of the scratch memory, which a launch clears first */
    int step_count, binding_count, map_count;
    uint32_t parameter_bytes, parameter_alignment; /* the latter is the last step's */
    step steps[MAX_STEPS];
    binding maps[MAX_TENSOR_MAPS], bindings[MAX_BINDINGS];
    uint64_t map_addresses[MAX_TENSOR_MAPS]; /* that the encoded ones have */
    _Alignas(16) char parameters[MAX_PLAN_BYTES];
    char reason[512];
} plan;

/* 1 for the same call, more for one that a tuned entry of `tuned` would also serve, else infinity.
 */
double tuned_distance(const workload *tuned, const call *bound);
/* The entry that serves the call, or NULL. */
const tuned_entry *nearest_tuned(const call *bound, const target *gpu);

/* Plans with the nearest tuned tile, the pinned one or the planner's own. */
void plan_call(const call *bound, const target *gpu, plan *made);
/* Plans with exactly this tile; false, with `passed_over` set, when it does not suit the call. */
bool plan_with_tile(const call *bound, const target *gpu, const tile *wanted, plan *made);
/* Drops all that a planner has added, so that it may try another way. */
void plan_restart(plan *made, const tile *wanted);
void plan_general(const call *bound, const target *gpu, plan *made);

/* Refuses a plan that overflowed, or that its planner refused to make. */
kiln_status plan_check(const plan *made);
/* The size of its largest cluster; 1 when it has none. */
uint32_t plan_cluster(const plan *made);

/* Each source's value, for one launch. */
typedef struct bound_values {
    uint64_t of[SOURCE_END];
} bound_values;

/* Sets the operands' values from the call, and fills every binding. The caller has set the other
 * sources, and goes on to give each tensor map its address. */
void plan_bind(plan *made, const call *bound, bound_values *values);

static inline uint64_t binding_value(const binding *place, const bound_values *values) {
    return values->of[place->source] + (uint64_t)place->offset;
}

/* For a tile_form's `check`: refuses a tile that breaks a limit of the kernel it names, or else of
 * every fast kernel up to `kernel_end`. `broken` gives that limit, or NULL. */
kiln_status check_kernel_limits(const tile *chosen, int kernel_end,
                                const char *(*broken)(int kernel, const int32_t *values));

/* Returns false, for a planner to return in turn. */
static inline bool plan_pass_over(plan *made, const char *reason) {
    made->passed_over = reason;
    return false;
}

/* The same for a family with no kernel that suits every call. If no other tile suits either, the
 * call fails with this status and the thread's error message. */
bool plan_refuse(plan *made, kiln_status status);
