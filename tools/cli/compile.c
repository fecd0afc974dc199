/* kiln compile: fills the cache. A job is one spec for one architecture. The kernels are dealt into
 * lanes by their keys, and each lane goes through the jobs in order. So workers share even one
 * spec's work, no kernel is compiled twice, and neither the files nor the counts depend on timing.
 */
#include "cli.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST_WORKERS = 256, LANES_A_WORKER = 2, SECONDS_BETWEEN_LINES = 5 };

typedef struct job {
    const char *spec;
    kiln_context *context;
    kiln_op *op;
    kiln_precompile_result counts;
    const char *error;          /* NULL unless it failed */
    string_list kernels, calls; /* what --check found missing, in pairs */
    size_t lanes_done;
} job;

typedef struct lane {
    size_t next_job;
    bool busy;
} lane;

typedef struct batch {
    const request *asked;
    job *jobs;
    lane *lanes;
    size_t count, lane_count;
    bool on_terminal;
    string_list logged;
    size_t reported;
    uint64_t compiled;
    time_t progress_time;
} batch;

static void add_to(kiln_precompile_result *total, const kiln_precompile_result *part) {
    total->kernels += part->kernels;
    total->compiled += part->compiled;
    total->missing += part->missing;
    if (part->cubin_driver_version > total->cubin_driver_version)
        total->cubin_driver_version = part->cubin_driver_version;
    if (part->driver_version > total->driver_version) total->driver_version = part->driver_version;
}

static void note_missing(void *user, const char *kernel, const char *workload) {
    job *work = user;
    list_add(&work->kernels, format_string("%s", kernel));
    list_add(&work->calls, format_string("%s", workload));
}

/* A task is one lane of one job, and a lane is a shard of the command's own shard. */
static kiln_status run_task(void *user, size_t task, kiln_precompile_result *counts) {
    const batch *all = user;
    job *work = &all->jobs[task / all->lane_count];
    const request *asked = all->asked;
    const uint64_t shards = asked->shard_count ? asked->shard_count : 1;
    const kiln_precompile_options options = {
        .size = sizeof options,
        .dtypes = asked->dtypes,
        .ptx_only = asked->given[OPTION_PTX_ONLY],
        .workloads_only = asked->given[OPTION_WORKLOADS_ONLY],
        .shard = (uint32_t)(asked->shard + shards * (task % all->lane_count)),
        .shard_count = (uint32_t)(shards * all->lane_count),
        .check = asked->given[OPTION_CHECK],
        .on_missing = note_missing,
        .user = work};
    return work->op ? kiln_precompile(work->op, &options, counts) : KILN_OK;
}

static void print_counts(const batch *all, const kiln_precompile_result *counts) {
    if (all->asked->given[OPTION_CHECK])
        printf("%" PRIu64 " kernel%s, %" PRIu64 " missing\n", counts->kernels,
               plural(counts->kernels), counts->missing);
    else
        printf("%" PRIu64 " kernel%s, %" PRIu64 " compiled, %" PRIu64 " already cached\n",
               counts->kernels, plural(counts->kernels), counts->compiled,
               counts->kernels - counts->compiled);
}

static void report_job(const batch *all, size_t index) {
    const job *work = &all->jobs[index];
    /* A bad spec fails alike for every architecture. */
    const char *previous = index ? all->jobs[index - 1].error : NULL;
    if (work->error && !(previous && strcmp(previous, work->error) == 0)) say("%s", work->error);
    if (all->asked->given[OPTION_JSON]) return;
    printf("%s for %s: ", work->spec, describe_context(work->context).arch);
    if (work->error)
        puts("failed");
    else
        print_counts(all, &work->counts);
    for (size_t i = 0; i < work->calls.count; i++)
        printf("  %s for %s\n", work->kernels.items[i], work->calls.items[i]);
    fflush(stdout);
}

/* On a terminal, one line that is written over; in a log, a line now and then. */
static void show_progress(batch *all) {
    const time_t now = time(NULL);
    if (all->reported == all->count ||
        (!all->on_terminal && now - all->progress_time < SECONDS_BETWEEN_LINES))
        return;
    all->progress_time = now;
    fprintf(stderr, "kiln: %zu of %zu done, %" PRIu64 " kernel%s compiled%s", all->reported,
            all->count, all->compiled, plural(all->compiled), all->on_terminal ? "\r" : "\n");
}

/* Jobs are reported as they finish, but in their own order, so that output does not vary. */
static void report_finished(batch *all) {
    while (all->reported < all->count && all->jobs[all->reported].lanes_done == all->lane_count)
        report_job(all, all->reported++);
}

/* The free lane that is furthest behind; NULL when none has work left. */
static lane *choose_lane(const batch *all) {
    lane *chosen = NULL;
    for (lane *each = all->lanes; each < all->lanes + all->lane_count; each++)
        if (!each->busy && each->next_job < (chosen ? chosen->next_job : all->count)) chosen = each;
    return chosen;
}

static void assign_tasks(batch *all, crew *workers) {
    for (lane *next; (next = choose_lane(all)); next->busy = true)
        if (!crew_assign(workers, next->next_job * all->lane_count + (size_t)(next - all->lanes)))
            return;
}

static void take_news(batch *all, size_t task, const worker_news *news) {
    job *work = &all->jobs[task / all->lane_count];
    if (news->kind == NEWS_LOGGED) {
        /* Each worker says of an op what the library says once a process. */
        const bool verbose = all->asked->given[OPTION_VERBOSE];
        if (!verbose && list_has(&all->logged, news->text)) return;
        list_add(&all->logged, format_string("%s", news->text));
        say("%s", news->text);
        return;
    }
    if (!work->error && news->kind == NEWS_FAILED) work->error = format_string("%s", news->text);
    if (!work->error && news->kind == NEWS_DIED)
        work->error =
            format_string("%s: the process that compiled it died: %s", work->spec, news->text);
    add_to(&work->counts, &news->counts);
    all->compiled += news->counts.compiled;
    all->lanes[task % all->lane_count] = (lane){.next_job = task / all->lane_count + 1};
    work->lanes_done++;
    report_finished(all);
}

static outcome run_batch(batch *all) {
    crew workers = {.count = all->asked->jobs ? all->asked->jobs : kiln_core_count(),
                    .work = run_task,
                    .user = all};
    if (workers.count > MOST_WORKERS) workers.count = MOST_WORKERS;
    all->lane_count = workers.count > 1 ? LANES_A_WORKER * workers.count : 1;
    all->lanes = allocate(all->lane_count, sizeof *all->lanes);
    size_t task;
    worker_news news;
    for (assign_tasks(all, &workers); crew_listen(&workers, &task, &news);
         assign_tasks(all, &workers)) {
        if (all->on_terminal) fputs("\033[K", stderr);
        take_news(all, task, &news);
        show_progress(all);
    }
    const outcome result = all->reported == all->count
                               ? DONE
                               : FAIL("cannot start a process to compile in: %s", strerror(errno));
    crew_dismiss(&workers);
    return result;
}

/* --check compiles nothing, so it needs no workers. */
static outcome check_batch(batch *all) {
    all->lane_count = 1;
    for (size_t i = 0; i < all->count; i++) {
        job *work = &all->jobs[i];
        work->counts.size = sizeof work->counts;
        if (work->op) work->error = problem_of(run_task(all, i, &work->counts));
        report_job(all, i);
    }
    return DONE;
}

static void add_counts(cJSON *object, const kiln_precompile_result *counts) {
    cJSON_AddNumberToObject(object, "kernels", (double)counts->kernels);
    cJSON_AddNumberToObject(object, "compiled", (double)counts->compiled);
    cJSON_AddNumberToObject(object, "cached",
                            (double)(counts->kernels - counts->compiled - counts->missing));
    cJSON_AddNumberToObject(object, "missing", (double)counts->missing);
    add_string_or_null(object, "oldest_driver", version_text(counts->cubin_driver_version));
    add_string_or_null(object, "oldest_driver_for_ptx", version_text(counts->driver_version));
}

static void print_as_json(const batch *all, const kiln_precompile_result *total,
                          const char *cache_dir) {
    cJSON *report = cJSON_CreateObject();
    add_string_or_null(report, "cache_dir", cache_dir);
    add_counts(report, total);
    cJSON *results = cJSON_AddArrayToObject(report, "results");
    for (size_t i = 0; i < all->count; i++) {
        const job *work = &all->jobs[i];
        cJSON *entry = add_result(results, work->spec, work->error);
        cJSON_AddStringToObject(entry, "arch", describe_context(work->context).arch);
        if (!work->error) add_counts(entry, &work->counts);
        cJSON *calls =
            all->asked->given[OPTION_CHECK] ? cJSON_AddArrayToObject(entry, "missing_calls") : NULL;
        for (size_t c = 0; c < work->calls.count; c++) {
            cJSON *call = add_object(calls);
            cJSON_AddStringToObject(call, "kernel", work->kernels.items[c]);
            cJSON_AddRawToObject(call, "workload", work->calls.items[c]);
        }
    }
    print_json(report);
}

static void print_driver(const kiln_precompile_result *total) {
    printf("oldest driver that will do: CUDA %s", version_text(total->cubin_driver_version));
    if (total->driver_version != total->cubin_driver_version)
        printf(", and %s for the PTX", version_text(total->driver_version));
    putchar('\n');
}

static outcome summarise(const batch *all, const char *cache_dir) {
    kiln_precompile_result total = {0};
    size_t failures = 0;
    for (size_t i = 0; i < all->count; i++) {
        const job *work = &all->jobs[i];
        failures += work->error != NULL;
        if (!work->error) add_to(&total, &work->counts);
    }
    if (all->asked->given[OPTION_JSON]) {
        print_as_json(all, &total, cache_dir);
    } else if (total.kernels) {
        printf("in %s: ", cache_dir && !all->asked->given[OPTION_CHECK] ? cache_dir : "all");
        print_counts(all, &total);
        if (!total.missing) print_driver(&total);
    }
    if (failures) return FAIL("%zu of %zu failed", failures, all->count);
    return total.missing
               ? FAIL("kernels are missing: run this without --check where there is NVRTC")
               : DONE;
}

static outcome compile_all(const request *asked, const spec_list *specs, kiln_context **contexts,
                           size_t targets) {
    batch all = {.asked = asked,
                 .count = specs->count * targets,
                 .on_terminal = isatty(STDERR_FILENO),
                 .progress_time = time(NULL)};
    all.jobs = allocate(all.count, sizeof *all.jobs);
    for (size_t i = 0; i < all.count; i++) {
        job *work = &all.jobs[i];
        const struct listed_spec *spec = &specs->items[i / targets];
        *work = (job){.spec = spec->name, .context = contexts[i % targets]};
        work->error = load_listed(asked, work->context, spec, &work->op);
    }
    const outcome result = asked->given[OPTION_CHECK] ? check_batch(&all) : run_batch(&all);
    for (size_t i = 0; i < all.count; i++) kiln_op_free(all.jobs[i].op);
    TRY(result);
    return summarise(&all, describe_context(contexts[0]).cache_dir);
}

outcome command_compile(const request *asked) {
    spec_list specs = {0};
    TRY(gather_specs(asked, &specs));
    const size_t targets = asked->archs.count ? asked->archs.count : 1;
    kiln_context **contexts = allocate(targets, sizeof(kiln_context *));
    outcome result = DONE;
    for (size_t i = 0; i < targets && result == DONE; i++)
        result = open_target(asked, i, NULL, &contexts[i]);
    if (result == DONE) result = compile_all(asked, &specs, contexts, targets);
    for (size_t i = 0; i < targets; i++) kiln_close(contexts[i]);
    return result;
}
