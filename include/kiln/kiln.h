/* kiln: JSON op specs in, GPU kernels out.
 *
 * Every function may be called from any thread, several at once. None exits, aborts or prints:
 * a failure is a status, and kiln_last_error() says why. A refused call writes nothing.
 *
 * A struct that starts with `size` may grow. Zero it and set `size` to its sizeof:
 *
 *     kiln_options options = {.size = sizeof options, .device = "cuda:1"};
 *
 * Unless a comment says otherwise, a string or array that kiln returns belongs to the object it
 * came from and lives as long as that object. Functions that free accept NULL.
 */
#ifndef KILN_KILN_H
#define KILN_KILN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KILN_API __attribute__((visibility("default")))

#define KILN_VERSION_MAJOR 0
#define KILN_VERSION_MINOR 2
#define KILN_VERSION_PATCH 0

/* The version of the library in use, such as "0.2.0". */
KILN_API const char *kiln_version(void);

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef enum kiln_status {
    KILN_OK = 0,
    KILN_ERROR_ARGUMENT = 1,    /* a bad call: a name, dtype, shape, pointer or overlap */
    KILN_ERROR_SPEC = 2,        /* a bad spec, override or workload */
    KILN_ERROR_FILE = 3,        /* a file cannot be read, written or understood */
    KILN_ERROR_MEMORY = 4,      /* out of host or device memory */
    KILN_ERROR_NO_DEVICE = 5,   /* no driver, no such GPU, or a forked child */
    KILN_ERROR_NO_KERNEL = 6,   /* a kernel is not in the cache, and NVRTC cannot make it */
    KILN_ERROR_COMPILE = 7,     /* NVRTC failed; the message carries its log */
    KILN_ERROR_DRIVER = 8,      /* a driver call failed */
    KILN_ERROR_BAD_ID = 9,      /* an earlier launch met a bad id, page, start or length */
    KILN_ERROR_MISMATCH = 10,   /* a kernel's result differs from the reference */
    KILN_ERROR_UNSUPPORTED = 11 /* this device cannot do that */
} kiln_status;

/* Why this thread's latest failed call failed. Valid until its next kiln call. */
KILN_API const char *kiln_last_error(void);
/* The enumerator's name, such as "KILN_ERROR_SPEC". */
KILN_API const char *kiln_status_name(kiln_status status);

/* ---- Tensors --------------------------------------------------------------------------------- */

typedef enum kiln_dtype {
    KILN_NO_DTYPE = 0,
    KILN_F16 = 1,
    KILN_BF16 = 2,
    KILN_F32 = 3,
    KILN_F64 = 4,
    KILN_U8 = 5, /* also bool */
    KILN_I32 = 6,
    KILN_U32 = 7,
    KILN_I64 = 8,
    KILN_I8 = 9,
    KILN_I16 = 10,
    KILN_U16 = 11,
    KILN_F8_E4M3 = 12, /* the "fn" kind: no infinities, and 448 is the largest */
    KILN_F8_E5M2 = 13
} kiln_dtype;

/* A set of dtypes is a mask of these bits. */
#define KILN_DTYPE_BIT(dtype) ((uint32_t)1 << (dtype))

/* NULL, 0 and 0 for a value that is no dtype. */
KILN_API const char *kiln_dtype_name(kiln_dtype dtype);
KILN_API size_t kiln_dtype_size(kiln_dtype dtype);
KILN_API int kiln_dtype_is_floating(kiln_dtype dtype);
/* Takes any usual spelling: "f16", "float16", "FP16", "half". */
KILN_API kiln_status kiln_dtype_parse(const char *name, kiln_dtype *dtype);

#define KILN_MAX_RANK 12

/* A view of memory that the caller owns. `data` points at element [0, ..., 0], and strides count
 * elements; they may be zero or negative. */
typedef struct kiln_tensor {
    void *data;
    kiln_dtype dtype;
    int32_t rank;
    int64_t shape[KILN_MAX_RANK];
    int64_t strides[KILN_MAX_RANK];
} kiln_tensor;

/* A contiguous row-major view of `data`, which may be NULL for now. */
KILN_API kiln_status kiln_tensor_init(kiln_tensor *tensor, void *data, kiln_dtype dtype, int rank,
                                      const int64_t *shape);
/* The number of elements, and the bytes they take when contiguous. 0 for an invalid tensor. */
KILN_API int64_t kiln_tensor_count(const kiln_tensor *tensor);
KILN_API size_t kiln_tensor_bytes(const kiln_tensor *tensor);

/* Views of the same memory. `view` may be `tensor`. A negative axis counts from the end. */

/* Along `axis`, the `count` indices start, start + step, ...; `step` may be negative. */
KILN_API kiln_status kiln_tensor_slice(const kiln_tensor *tensor, int axis, int64_t start,
                                       int64_t count, int64_t step, kiln_tensor *view);
/* One extent may be -1. Refused when no strides can express the new shape. */
KILN_API kiln_status kiln_tensor_reshape(const kiln_tensor *tensor, int rank, const int64_t *shape,
                                         kiln_tensor *view);
/* Axis i of the view is axis axes[i] of the tensor. */
KILN_API kiln_status kiln_tensor_permute(const kiln_tensor *tensor, const int *axes,
                                         kiln_tensor *view);

/* Copies between two separate views of host memory of one shape and any strides and dtypes.
 * Floating values round to nearest, and saturate in 8 bits; integers truncate and saturate. */
KILN_API kiln_status kiln_tensor_convert(const kiln_tensor *from, const kiln_tensor *to);

/* ---- Contexts -------------------------------------------------------------------------------- */

typedef struct kiln_context kiln_context;

typedef enum kiln_log_level {
    KILN_LOG_WARNING = 0, /* something to mend: an unusable cache, a slow fallback */
    KILN_LOG_NOTICE = 1,  /* a choice the caller may not expect: a tile passed over */
    KILN_LOG_DEBUG = 2    /* each compile and cache hit */
} kiln_log_level;

/* Runs on the thread that has something to say, and must not call kiln. */
typedef void (*kiln_log_function)(void *user, kiln_log_level level, const char *message);

typedef struct kiln_options {
    size_t size;
    /* "cuda" (the default), "cuda:N" or "cpu". An architecture such as "sm_90" opens no device:
     * that context plans and compiles for such a GPU, and launches nothing. */
    const char *device;
    /* NULL: $KILN_CACHE_DIR, else $XDG_CACHE_HOME/kiln, else ~/.cache/kiln. "": memory only. */
    const char *cache_dir;
    kiln_log_function log;
    void *log_user;
    /* Non-zero: refuse a call whose fast kernel cannot be had, rather than run a slower one. */
    int64_t strict;
    /* Non-zero: refuse specs of the custom family, which are code. For specs from other people. */
    int64_t no_custom;
    /* Non-zero, or $KILN_BACKGROUND=1: a launch runs the best kernel at hand while the right one
     * compiles. Bits may then differ from run to run. */
    int64_t background;
} kiln_options;

/* `options` may be NULL. */
KILN_API kiln_status kiln_open(const kiln_options *options, kiln_context **context);
/* Waits for the device and for compiles that have begun, and unloads the kernels. Free the
 * context's other objects first. */
KILN_API void kiln_close(kiln_context *context);

typedef struct kiln_context_info {
    size_t size;
    const char *device;      /* "cuda:0", "cpu" or "sm_90" */
    const char *device_name; /* "NVIDIA H100 80GB HBM3" */
    const char *arch;        /* "sm_90"; NULL on the CPU device */
    const char *cache_dir;   /* NULL: memory only */
    const char *cache_path;  /* the read-only caches, separated by colons; NULL: none */
    uint64_t compiles;       /* kernels that NVRTC compiled */
    uint64_t cache_hits;     /* kernels read from a cache folder */
    uint64_t cache_damaged;  /* entries that failed their check */
    uint64_t fallbacks;      /* launches of a slower kernel in place of an absent fast one */
    uint64_t downgrades; /* launches of an older architecture's kernel, without wgmma or clusters */
    uint64_t stand_ins;  /* launches of another kernel while the right one was compiling */
} kiln_context_info;

KILN_API kiln_status kiln_context_describe(kiln_context *context, kiln_context_info *info);

/* Waits for the kernels that launches have asked for in the background. */
KILN_API kiln_status kiln_wait_for_compiles(kiln_context *context);

/* What this machine offers. Versions read 13000 for 13.0, and are 0 for what was not found.
 * The strings live as long as the process. */
typedef struct kiln_system_info {
    size_t size;
    int32_t driver_version;
    int32_t nvrtc_version;
    const char *driver_problem; /* why there is no usable GPU; else NULL */
    const char *nvrtc_problem;  /* where kiln looked in vain, or why it is broken; else NULL */
    const char *nvrtc_path;
    int64_t gpu_count;
} kiln_system_info;

/* Loads the driver and NVRTC to find out. */
KILN_API kiln_status kiln_system_describe(kiln_system_info *info);

typedef struct kiln_gpu_info {
    size_t size;
    char name[128];
    char arch[16];
    uint64_t memory_bytes;
    uint64_t l2_bytes;
    int64_t multiprocessors;
} kiln_gpu_info;

KILN_API kiln_status kiln_gpu_describe(int index, kiln_gpu_info *info);

/* The host cores that this process may use, which its affinity or a container's quota can make
 * fewer than there are. At least 1. Loads nothing, so it may come before a fork. */
KILN_API size_t kiln_core_count(void);

/* ---- Ops ------------------------------------------------------------------------------------- */

typedef struct kiln_op kiln_op;

/* The built-in ops in alphabetical order; NULL past the last. */
KILN_API const char *kiln_builtin_name(size_t index);

/* `spec` is a built-in name or a path. `overrides` is NULL or a JSON merge patch, such as
 * {"tile": {"threads": 128}}. Nothing is compiled yet. */
KILN_API kiln_status kiln_op_load(kiln_context *context, const char *spec, const char *overrides,
                                  kiln_op **op);
/* The same from `length` bytes of JSON. A relative `extends` starts at the current directory. */
KILN_API kiln_status kiln_op_parse(kiln_context *context, const char *json, size_t length,
                                   const char *overrides, kiln_op **op);
/* Launches in flight and captured graphs stay valid. */
KILN_API void kiln_op_free(kiln_op *op);

typedef struct kiln_op_info {
    size_t size;
    const char *name;
    const char *description; /* "" when the spec has none */
    const char *family;
    size_t operand_count;
    size_t workload_count; /* at least 1: a spec with none has a large contiguous call */
    uint64_t dtypes;       /* the types that a call may use, as KILN_DTYPE_BITs */
} kiln_op_info;

KILN_API kiln_status kiln_op_describe(const kiln_op *op, kiln_op_info *info);

typedef enum kiln_role {
    KILN_ROLE_INPUT = 0,
    KILN_ROLE_OUTPUT = 1,
    KILN_ROLE_IN_PLACE = 2, /* written in part; the rest keeps its values */
    KILN_ROLE_SCALAR = 3
} kiln_role;

typedef struct kiln_operand_info {
    size_t size;
    const char *name;
    kiln_role role;
    int32_t optional;     /* non-zero: a call may leave it out */
    uint64_t dtypes;      /* the KILN_DTYPE_BITs it takes; 0: it shares the call's dtype */
    double default_value; /* of an optional scalar; NaN when the op works one out */
} kiln_operand_info;

/* Operands come in order: tensors that are read, tensors that are written, scalars. */
KILN_API kiln_status kiln_op_operand(const kiln_op *op, size_t index, kiln_operand_info *info);

/* ---- Launching ------------------------------------------------------------------------------- */

/* A CUstream, a cudaStream_t, or one from kiln_stream_create. NULL is the default stream. */
typedef void *kiln_stream;

/* A tensor or, when `tensor` is NULL, a scalar. Arguments may come in any order. */
typedef struct kiln_arg {
    const char *name;
    const kiln_tensor *tensor;
    double scalar;
} kiln_arg;

/* clang-format off */
#define KILN_TENSOR(name, tensor) {(name), (tensor), 0.0}
#define KILN_SCALAR(name, value) {(name), NULL, (double)(value)}
/* clang-format on */

/* Queues the op on `stream`, which may be capturing. The first call of a kind fetches or compiles
 * its kernel; later ones do no heap allocation, file I/O or waiting.
 *
 * Any op takes an optional tensor "workspace": contiguous u8, 16-byte aligned, of the size that
 * kiln_prepare gives. Without it, an op that needs scratch allocates it in stream order. */
KILN_API kiln_status kiln_launch(kiln_op *op, const kiln_arg *args, size_t count,
                                 kiln_stream stream);

/* In the calls below that take arguments, data pointers matter only for their alignment and may be
 * NULL, which counts as aligned. */

/* The dtype, shape and contiguous strides that `output` must have, with NULL data. */
KILN_API kiln_status kiln_infer(const kiln_op *op, const kiln_arg *args, size_t count,
                                const char *output, kiln_tensor *tensor);
/* The same, with the strides that suit the op best: channels last for an output that keeps the
 * memory format of such an input, and otherwise contiguous. It takes kiln_tensor_bytes too. */
KILN_API kiln_status kiln_infer_layout(const kiln_op *op, const kiln_arg *args, size_t count,
                                       const char *output, kiln_tensor *tensor);

/* Does the slow part of a first launch, and launches nothing. `workspace_bytes` may be NULL. */
KILN_API kiln_status kiln_prepare(kiln_op *op, const kiln_arg *args, size_t count,
                                  size_t *workspace_bytes);

/* Waits for `stream`, then polls. */
KILN_API kiln_status kiln_synchronize(kiln_context *context, kiln_stream stream);
/* KILN_ERROR_BAD_ID if a launch has met a bad id since the last report. Does not wait. */
KILN_API kiln_status kiln_poll(kiln_context *context);

/* ---- Plans: what a call would run ------------------------------------------------------------ */

typedef struct kiln_plan kiln_plan;

/* Needs a GPU or an architecture, not the CPU device. Free a plan before its op. */
KILN_API kiln_status kiln_plan_create(kiln_op *op, const kiln_arg *args, size_t count,
                                      kiln_plan **plan);
KILN_API void kiln_plan_free(kiln_plan *plan);
/* The number of kernel launches: 0 when there is nothing to write. */
KILN_API size_t kiln_plan_steps(const kiln_plan *plan);

typedef struct kiln_step_info {
    size_t size;
    const char *kernel;      /* the strategy, as a spec's tile names it: "stream" */
    const char *tile;        /* JSON that would pin this choice */
    const char *tile_origin; /* "pinned", "tuned" or "planner" */
    const char *source;      /* the CUDA source that NVRTC gets */
    uint32_t grid[3];
    uint32_t threads;
    uint64_t shared_bytes;
} kiln_step_info;

KILN_API kiln_status kiln_plan_step(const kiln_plan *plan, size_t step, kiln_step_info *info);
/* From the cache, else compiled and cached. */
KILN_API kiln_status kiln_plan_ptx(kiln_plan *plan, size_t step, const char **ptx);

/* ---- Workloads: precompiling, verifying, timing ---------------------------------------------- */

/* A call without its data, as in a spec's "workloads". Free it before its op. */
typedef struct kiln_workload kiln_workload;

/* `dtype` replaces the workload's own, unless it is KILN_NO_DTYPE. */
KILN_API kiln_status kiln_op_workload(const kiln_op *op, size_t index, kiln_dtype dtype,
                                      kiln_workload **workload);
/* `json` reads like {"dtype": "f16", "shapes": {"a": [64, 4096], "b": [4096]}}. */
KILN_API kiln_status kiln_workload_parse(const kiln_op *op, const char *json,
                                         kiln_workload **workload);
KILN_API void kiln_workload_free(kiln_workload *workload);
/* Every argument, outputs included, ready for kiln_plan_create or kiln_prepare. */
KILN_API const kiln_arg *kiln_workload_args(const kiln_workload *workload, size_t *count);
/* One line for people: "f16 a=[64, 4096] b=[4096]". */
KILN_API const char *kiln_workload_text(const kiln_workload *workload);
/* Non-zero for one call of one op. Unlike that line, this also compares the "values". */
KILN_API int kiln_workload_equal(const kiln_workload *a, const kiln_workload *b);

typedef struct kiln_precompile_options {
    size_t size;
    uint64_t dtypes;  /* only these KILN_DTYPE_BITs; 0: all the spec allows */
    int64_t ptx_only; /* non-zero: entries hold no cubin, and lose one that they had */
    /* Only the kernels whose hash is `shard` modulo `shard_count`; 0 and 0: all. A kernel is in the
     * same shard whichever op needs it, so calls for different shards never write one file. */
    uint32_t shard, shard_count;
    /* Non-zero: compiles and writes nothing, and counts in `missing` the kernels that no cache of
     * the context has. `on_missing`, unless NULL, gets each kernel's name and a call that needs it,
     * as a workload's JSON. It hears of a kernel again for each of the spec's workloads. */
    int64_t check;
    void (*on_missing)(void *user, const char *kernel, const char *workload);
    void *user;
    int64_t workloads_only; /* non-zero: leaves out the usual fast kernels and the fallback tiles */
} kiln_precompile_options;

typedef struct kiln_precompile_result {
    size_t size;
    uint64_t kernels;             /* how many the op needs, in this shard */
    uint64_t compiled;            /* how many of them the cache lacked */
    int64_t driver_version;       /* the oldest driver that loads all their PTX: 13000 for 13.0 */
    int64_t cubin_driver_version; /* the oldest that loads each one's cubin, or else its PTX */
    uint64_t missing;             /* with `check`, how many of the kernels are absent or damaged */
} kiln_precompile_result;

/* Puts the op's general kernels, its usual fast ones and those of its workloads and tuned entries
 * in the cache folder, replacing any from another NVRTC version. Every valid call then runs with
 * no compiler. Of integer and fp8 calls it builds the fast kernels only when `dtypes` names them,
 * or the spec takes no other. Fails when the folder cannot be written. `options` and `result` may
 * be NULL. */
KILN_API kiln_status kiln_precompile(kiln_op *op, const kiln_precompile_options *options,
                                     kiln_precompile_result *result);

typedef struct kiln_verify_options {
    size_t size;
    uint64_t dtypes;               /* only these KILN_DTYPE_BITs; 0: all the spec allows */
    uint64_t seed;                 /* of the random data */
    const kiln_workload *workload; /* NULL: the family's awkward shapes and special values */
} kiln_verify_options;

typedef struct kiln_verify_result {
    size_t size;
    uint64_t calls;    /* that passed */
    uint64_t elements; /* in their outputs */
} kiln_verify_result;

/* Runs the op's kernels on buffers of its own and checks them against the CPU reference.
 * KILN_ERROR_MISMATCH names the first wrong element. `options` and `result` may be NULL. */
KILN_API kiln_status kiln_verify(kiln_op *op, const kiln_verify_options *options,
                                 kiln_verify_result *result);

typedef struct kiln_bench_result {
    size_t size;
    double microseconds; /* the median time of one launch */
    double bytes;        /* the least it must read and write */
    double flops;        /* 0 for an op that memory bounds */
} kiln_bench_result;

/* Times the workload on random data, over enough copies that none stays in the L2 cache. */
KILN_API kiln_status kiln_bench(kiln_op *op, const kiln_workload *workload,
                                kiln_bench_result *result);

/* ---- The files of a cache folder ------------------------------------------------------------- */

typedef enum kiln_entry_state {
    KILN_ENTRY_WHOLE = 0,
    KILN_ENTRY_DAMAGED = 1,
    KILN_ENTRY_UNFINISHED = 2, /* a temporary file: its writer is at work, or has died */
    KILN_ENTRY_UNCHECKED = 3   /* it cannot be read, or is in another version's format */
} kiln_entry_state;

typedef struct kiln_cache_entry {
    size_t size; /* set by kiln */
    const char *path;
    const char *problem; /* why it is not whole; else NULL */
    kiln_entry_state state;
    /* The rest is zero unless it is whole. */
    int32_t nvrtc_version;
    const char *label; /* JSON that names its spec, dtype, architecture and tile */
    const char *ptx;
    uint64_t cubin_bytes;
} kiln_cache_entry;

/* The entry and its strings last until this returns. It may delete the file. */
typedef void (*kiln_cache_function)(void *user, const kiln_cache_entry *entry);

/* Checks each file in `folder` whose name is one that kiln gives, in the order of their names, and
 * passes it to `visit`. kiln_context_describe gives a context's folders. */
KILN_API kiln_status kiln_cache_visit(const char *folder, kiln_cache_function visit, void *user);

/* ---- Device helpers, for programs that use no CUDA API of their own -------------------------- */

/* 256-byte aligned. Zero bytes give NULL. kiln_free waits for the device. */
KILN_API kiln_status kiln_alloc(kiln_context *context, size_t bytes, void **memory);
KILN_API void kiln_free(kiln_context *context, void *memory);
/* Queues a copy between any two of host and device memory. Keep host memory valid, and do not
 * read it, until the stream has been synchronised. */
KILN_API kiln_status kiln_copy(kiln_context *context, void *to, const void *from, size_t bytes,
                               kiln_stream stream);
/* Queues setting every byte of some device memory. */
KILN_API kiln_status kiln_fill(kiln_context *context, void *to, uint8_t byte, size_t bytes,
                               kiln_stream stream);

/* The stream does not wait for the default stream. */
KILN_API kiln_status kiln_stream_create(kiln_context *context, kiln_stream *stream);
KILN_API void kiln_stream_free(kiln_context *context, kiln_stream stream);

/* On a GPU, a CUevent. */
typedef void *kiln_event;

KILN_API kiln_status kiln_event_create(kiln_context *context, kiln_event *event);
KILN_API void kiln_event_free(kiln_context *context, kiln_event event);
KILN_API kiln_status kiln_event_record(kiln_context *context, kiln_event event, kiln_stream stream);
/* Makes later work on `stream` wait for the event. */
KILN_API kiln_status kiln_stream_wait(kiln_context *context, kiln_stream stream, kiln_event event);
/* Waits for `end`. */
KILN_API kiln_status kiln_event_elapsed(kiln_context *context, kiln_event start, kiln_event end,
                                        double *microseconds);

/* On a GPU, a CUgraphExec. */
typedef void *kiln_graph;

/* Between these two, work queued on `stream` (not the default one) is recorded and not run. */
KILN_API kiln_status kiln_capture_begin(kiln_context *context, kiln_stream stream);
KILN_API kiln_status kiln_capture_end(kiln_context *context, kiln_stream stream, kiln_graph *graph);
KILN_API kiln_status kiln_graph_launch(kiln_context *context, kiln_graph graph, kiln_stream stream);
KILN_API void kiln_graph_free(kiln_context *context, kiln_graph graph);

#ifdef __cplusplus
}
#endif

#endif
