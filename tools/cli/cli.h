/* What the parts of the kiln command share. It uses the library through its public headers only. */
#pragma once

#include <kiln/files.h>
#include <kiln/kiln.h>

#include <cJSON.h>
#include <stdbool.h>
#include <stdio.h>

#define PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The exit status. A function that returns anything but DONE has said why. */
typedef enum outcome { DONE = 0, FAILED = 1, MISUSED = 2 } outcome;

/* Returns a failure to the caller. For functions that hold nothing to free. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        const outcome tried = (call);                                                              \
        if (tried != DONE) return tried;                                                           \
    } while (0)

/* ---- memory.c: everything lives until the command ends, and running out ends it -------------- */

/* Zeroed. */
void *allocate(size_t count, size_t size);
PRINTF(1, 2) char *format_string(const char *format, ...);
/* Takes over a block from malloc. NULL means that there was none to be had. */
void *keep(void *block);
/* malloc for cJSON, so that building JSON needs no checks. */
void *malloc_or_exit(size_t size);
void release_memory(void);
/* The items of a list that grows by this alone, with room for one more. */
void *make_room(void *items, size_t count, size_t size);

/* A stream that gathers a string. It must not move while it is open. */
typedef struct memory_file {
    FILE *stream;
    char *content;
    size_t length;
} memory_file;

void memory_file_open(memory_file *file);
const char *memory_file_close(memory_file *file);

typedef struct string_list {
    const char **items;
    size_t count;
} string_list;

void list_add(string_list *list, const char *item);
bool list_has(const string_list *list, const char *item);
const char *list_join(const string_list *list, const char *separator);

/* ---- report.c -------------------------------------------------------------------------------- */

/* A line on stderr. */
PRINTF(1, 2) void say(const char *format, ...);
/* Macros, so that analysers see which outcome. */
#define FAIL(...) (say(__VA_ARGS__), FAILED)
#define MISUSE(...) (say(__VA_ARGS__), MISUSED)

/* Passes on the library's message for a call that failed. */
static inline outcome checked(kiln_status status) {
    return status == KILN_OK ? DONE : FAIL("%s", kiln_last_error());
}

/* For a failure that is reported later, or as JSON: a copy of that message, or NULL for KILN_OK. */
const char *problem_of(kiln_status status);
static inline outcome reported(const char *problem) { return problem ? FAIL("%s", problem) : DONE; }

/* Prints on stdout, and deletes `value`. */
void print_json(cJSON *value);
cJSON *add_object(cJSON *array);
/* NULL becomes null. */
void add_string_or_null(cJSON *object, const char *key, const char *string);
/* Starts an entry of `results` with "spec", "ok" and, unless it is NULL, "error". */
cJSON *add_result(cJSON *results, const char *spec, const char *error);
void add_dtypes(cJSON *object, const char *key, uint64_t dtypes);
/* Which kernel and tile a step runs, and why: as an entry of `steps`, and for people. */
cJSON *add_step(cJSON *steps, const kiln_step_info *step);
const char *step_text(const kiln_step_info *step);

/* "f16, bf16". */
const char *dtypes_text(uint64_t dtypes);
/* "13.0" for 13000; NULL for 0. */
const char *version_text(int64_t version);
/* "[2, 3]". */
const char *shape_text(const kiln_tensor *tensor);
static inline const char *plural(uint64_t count) { return count == 1 ? "" : "s"; }
/* The lowest member of a set that is not empty. */
static inline kiln_dtype first_dtype(uint64_t dtypes) {
    return (kiln_dtype)__builtin_ctzll(dtypes);
}

/* ---- print.c --------------------------------------------------------------------------------- */

/* The fewest digits that read back as the same value. JSON has no inf or nan, so there those two
 * are strings. */
const char *number_text(double value, bool json);
/* A contiguous host tensor as nested lists: for people, elided when large; and whole, as JSON. */
void print_tensor(const kiln_tensor *tensor);
const char *tensor_json(const kiln_tensor *tensor);

/* ---- paths.c --------------------------------------------------------------------------------- */

/* With its dot; "" when there is none. */
const char *extension_of(const char *path);
/* Whether two paths name one file, which need not exist yet. */
bool same_place(const char *a, const char *b);
bool is_stdout(const char *path);
/* Whether it is a pipe, a device or the like. */
bool is_special(const char *path);

/* ---- options.c ------------------------------------------------------------------------------- */

typedef enum option_id {
    OPTION_OUTPUT,
    OPTION_SPEC_OUTPUT,
    OPTION_ALL,
    OPTION_STAGE,
    OPTION_ARCH,
    OPTION_JOBS,
    OPTION_SHARD,
    OPTION_PTX_ONLY,
    OPTION_WORKLOADS_ONLY,
    OPTION_CHECK,
    OPTION_MAX_SIZE,
    OPTION_OLDER_THAN,
    OPTION_INTO,
    OPTION_PRETEND,
    OPTION_SHAPE,
    OPTION_WORKLOAD,
    OPTION_SEED,
    OPTION_BUDGET,
    OPTION_EXHAUSTIVE,
    OPTION_TIMEOUT,
    OPTION_COMPILE_TIMEOUT,
    OPTION_REPORT,
    OPTION_DRY_RUN,
    OPTION_SET,
    OPTION_DTYPE,
    OPTION_DEVICE,
    OPTION_CACHE,
    OPTION_STRICT,
    OPTION_JSON,
    OPTION_VERBOSE,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_END
} option_id;

#define TAKES(name) (1U << OPTION_##name)
_Static_assert(OPTION_END <= 32, "a set of options is a mask of 32 bits");

/* NAME=VALUE. */
typedef struct assignment {
    const char *name, *value;
} assignment;

/* False when there is no "=", or no name before it. */
bool split_assignment(const char *word, assignment *parts);

typedef struct named_shape {
    const char *name;
    int rank;
    int64_t extents[KILN_MAX_RANK];
} named_shape;

/* A command line, read and checked as far as that needs no spec. */
typedef struct request {
    const char *command;
    bool given[OPTION_END];
    string_list words; /* what is no option */
    string_list archs, workloads;
    assignment *outputs;
    named_shape *shapes;
    size_t output_count, shape_count;
    cJSON *overrides;
    uint64_t dtypes, jobs, seed;
    double budget, timeout, compile_timeout; /* in seconds; 0 when not given */
    const char *device, *cache, *spec_output, *report;
    bool ptx;
    uint64_t shard, shard_count; /* from 0; both 0 when not given */
    double max_bytes, max_seconds;
    const char *into;
} request;

/* `allowed` has bit 1 << id of each option that the command takes. */
outcome read_options(char **words, size_t count, unsigned allowed, request *asked);
void print_options(unsigned allowed);
const char *option_name(option_id id);
/* For a command that takes one dtype at most. */
outcome require_one_dtype(const request *asked);

/* ---- overrides.c ----------------------------------------------------------------------------- */

/* Adds KEY=VALUE to a JSON merge patch. */
outcome add_override(cJSON *patch, const char *setting);

/* ---- open.c: contexts and ops, as the options ask -------------------------------------------- */

/* The target when there is no GPU and no --arch. */
#define DEFAULT_ARCH "sm_90"

/* From now on the library's messages go to `listener`, not to stderr. */
void divert_log(void (*listener)(const char *line));
kiln_status open_context(const request *asked, const char *device, kiln_context **context);
/* --device, else the GPU, else `fallback` with a notice. */
outcome open_gpu_or(const request *asked, const char *fallback, kiln_context **context);
/* For work that only a GPU can do; `need` completes "kiln COMMAND needs a GPU ...". */
outcome open_gpu(const request *asked, const char *need, kiln_context **context);
/* The same need, for a process that cannot open the GPU itself. */
outcome refuse_cpu(const request *asked, const char *need);
/* What kernels are compiled for: the --arch at `index`, else the GPU, else `fallback` unless that
 * is NULL or --device was given. */
outcome open_target(const request *asked, size_t index, const char *fallback,
                    kiln_context **context);
kiln_context_info describe_context(kiln_context *context);

/* With the --set overrides. */
kiln_status load_op(const request *asked, kiln_context *context, const char *spec, kiln_op **op);
kiln_op_info describe_op(const kiln_op *op);
kiln_operand_info describe_operand(const kiln_op *op, size_t index);

/* ---- specs.c --------------------------------------------------------------------------------- */

bool is_builtin(const char *word);

typedef struct spec_list {
    struct listed_spec {
        const char *name;
        const char *problem; /* NULL unless it is a folder that is unreadable or has no specs */
    } * items;
    size_t count;
} spec_list;

/* The specs that the words name, with folders searched, and the built-ins for --all. */
outcome gather_specs(const request *asked, spec_list *specs);
/* Returns why it cannot be loaded, or NULL. */
const char *load_listed(const request *asked, kiln_context *context, const struct listed_spec *spec,
                        kiln_op **op);

/* ---- workloads.c ----------------------------------------------------------------------------- */

typedef struct workload_list {
    kiln_workload **items;
    size_t count;
} workload_list;

static inline bool names_workloads(const request *asked) {
    return asked->given[OPTION_SHAPE] || asked->given[OPTION_WORKLOAD];
}
/* Those of --dtype; none for an op that has no use for one, as when kiln_precompile is given some.
 * Returns why the op refuses one, or NULL. */
const char *call_dtypes(const request *asked, const kiln_op *op, uint64_t *dtypes);
/* Those of --shape and --workload, else the spec's own; each for every --dtype, and none twice.
 * Returns why one is refused, or NULL. Free the list either way. */
const char *load_workloads(const request *asked, const kiln_op *op, workload_list *list);
void free_workloads(workload_list *list);

/* ---- workers.c ------------------------------------------------------------------------------- */

typedef struct worker_news {
    enum { NEWS_DONE, NEWS_FAILED, NEWS_DIED, NEWS_LOGGED } kind; /* all but the last end a task */
    kiln_precompile_result counts;
    char text[4096];
} worker_news;

typedef struct crew {
    size_t count;
    /* Runs in a worker, on its copy of what `user` leads to. */
    kiln_status (*work)(void *user, size_t task, kiln_precompile_result *counts);
    void *user;
    struct worker *workers;
    struct pollfd *sockets;
} crew;

/* False when all are busy, or no more can be started; errno then says why not. */
bool crew_assign(crew *all, size_t task);
/* Waits for news of some task. False when none is under way. */
bool crew_listen(crew *all, size_t *task, worker_news *news);
void crew_dismiss(crew *all);

/* ---- cache_scan.c ---------------------------------------------------------------------------- */

/* A file of a cache folder. What its label does not say is NULL. */
typedef struct cache_file {
    const char *path, *key; /* an unfinished one has no key */
    kiln_entry_state state;
    const char *problem;
    const char *spec, *kernel, *dtype, *arch, *tile, *kiln;
    const char *ptx; /* only when asked for */
    int nvrtc_version;
    uint64_t bytes, cubin_bytes;
    double idle_seconds; /* since it was last read or written */
    bool is_link;
} cache_file;

typedef struct cache_files {
    cache_file *items;
    size_t count;
} cache_files;

#define STATE(name) (1U << KILN_ENTRY_##name)

/* Chooses the files that are for one of `names` and one of `archs`; an empty list means any. */
typedef struct cache_filter {
    string_list names; /* of specs, or keys */
    string_list archs;
    /* The STATEs in which a file, having no label, is taken to be of any spec and architecture. */
    unsigned suspects;
} cache_filter;

/* Ends a message that no entry has some spec's name. */
#define SHARED_KERNELS "a kernel that several specs share goes by only one of their names"

/* They come in the order of their specs. */
outcome scan_cache(const char *folder, const cache_filter *filter, bool with_ptx,
                   cache_files *found);
/* Fails for a name or an architecture that none of the files is known to have. */
outcome require_each(const cache_filter *filter, const cache_files *files);

/* ---- The commands ---------------------------------------------------------------------------- */

typedef outcome command_function(const request *asked);

command_function command_run, command_emit, command_compile, command_cache, command_check,
    command_verify, command_bench, command_tune, command_list, command_info;
