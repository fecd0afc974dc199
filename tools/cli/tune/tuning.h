/* What the parts of kiln tune share. A kernel that faults or hangs takes its process's use of the
 * GPU with it, so a worker process does the searching, and the command starts another when it must.
 */
#pragma once

#include "../cli.h"

#include <kiln/tune.h>
#include <stdatomic.h>

/* One workload's search, as far as it has got. */
typedef struct search_record {
    const char *workload;
    kiln_candidate *candidates; /* each in its latest state, in the order they were tried */
    size_t count;
    double started, seconds; /* 0 until it has begun, and ended */
    bool salvaging;    /* a worker died with no candidate to blame, so only the final is left */
    const char *error; /* NULL unless it failed */
    kiln_tune_result result;
} search_record;

typedef struct tuning {
    const request *asked;
    const char *name, *output; /* the op's; and the spec file to write, or NULL */
    bool dry_run;
    const char *gpu, *arch; /* NULL until a worker has opened the device */
    double deadline;        /* of --budget; else 0 */
    atomic_int *stop;       /* shared with the workers: non-zero once interrupted */
    search_record *records;
    size_t count;
    size_t current; /* the first that has not ended */
} tuning;

/* ---- worker.c -------------------------------------------------------------------------------- */

typedef enum message_kind { OPENED, PROGRESS, ENDED } message_kind;

/* From the worker to the command. After OPENED, each is about the current workload. */
typedef struct message {
    message_kind kind;
    bool has_candidate;
    kiln_tune_progress progress;
    union {
        struct {
            char gpu[128], arch[16];
        } opened;
        kiln_candidate candidate;
        struct {
            kiln_status status;
            kiln_tune_result result;
            char error[4096];
        } ended;
    };
} message;

/* Searches the workloads from the current one on, and writes messages to `channel`. */
outcome run_worker(tuning *job, int channel);
/* On a clock that never goes back, and that processes share. */
double clock_seconds(void);

/* ---- supervisor.c ---------------------------------------------------------------------------- */

/* Runs workers until every search has ended. Fails on an interrupt, or if none can start. */
outcome supervise(tuning *job);

/* ---- summary.c ------------------------------------------------------------------------------- */

const char *state_name(kiln_candidate_state state);
/* "kernel=stream size=2048" for a tile's JSON. */
const char *tile_words(const char *tile);
/* Both give "-" for what is not known. */
const char *time_text(double microseconds);
const char *count_text(int32_t count);
/* By how much the winner beat the default, or why it did not. */
const char *gain_text(const kiln_tune_result *result);
const char *effort_text(const search_record *record);
void print_summary(const tuning *job);

/* ---- page.c and plot.c: the HTML report ------------------------------------------------------ */

/* Refuses a path that cannot be written, or that holds something other than an earlier page. */
outcome check_page(const tuning *job, const char *path);
outcome write_page(const tuning *job, const char *path);
void put_escaped(FILE *page, const char *text);
/* A chart for each tile parameter in which the candidates differ. */
void put_plots(FILE *page, const search_record *record, bool dry_run);
