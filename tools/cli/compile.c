/* kiln compile: fills the cache. A job is one spec for one architecture. */
#include "cli.h"

#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

typedef struct job {
    const char *spec;
    kiln_context *context;
    kiln_precompile_result counts;
    const char *error; /* NULL unless it failed */
    bool finished;
} job;

typedef struct batch {
    const request *asked;
    job *jobs;
    size_t count;
    atomic_size_t next;
    pthread_mutex_t reporting; /* guards `reported` and each job's `finished` */
    size_t reported;
} batch;

static void run_job(const request *asked, job *work) {
    const kiln_precompile_options options = {.size = sizeof options, .dtypes = asked->dtypes};
    work->counts.size = sizeof work->counts;
    kiln_op *op = NULL;
    if (load_op(asked, work->context, work->spec, &op) != KILN_OK ||
        kiln_precompile(op, &options, &work->counts) != KILN_OK)
        work->error = format_string("%s", kiln_last_error());
    kiln_op_free(op);
}

static void print_counts(const kiln_precompile_result *counts) {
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
        print_counts(&work->counts);
    fflush(stdout);
}

/* Jobs are reported as they finish, but in their own order, so that output does not vary. */
static void *run_jobs(void *shared) {
    batch *all = shared;
    for (size_t index; (index = atomic_fetch_add(&all->next, 1)) < all->count;) {
        run_job(all->asked, &all->jobs[index]);
        pthread_mutex_lock(&all->reporting);
        all->jobs[index].finished = true;
        while (all->reported < all->count && all->jobs[all->reported].finished)
            report_job(all, all->reported++);
        pthread_mutex_unlock(&all->reporting);
    }
    return NULL;
}

/* Those that this process may use, which a cluster's scheduler can make fewer than there are. */
static size_t count_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : 1;
}

/* This thread works too, so the batch finishes however few others can be started. */
static void run_batch(batch *all) {
    size_t wanted = all->asked->jobs ? all->asked->jobs : count_cores(), started = 0;
    if (wanted > all->count) wanted = all->count;
    pthread_t *others = allocate(wanted, sizeof *others);
    while (started + 1 < wanted && pthread_create(&others[started], NULL, run_jobs, all) == 0)
        started++;
    run_jobs(all);
    while (started) pthread_join(others[--started], NULL);
}

static void add_counts(cJSON *object, const kiln_precompile_result *counts) {
    cJSON_AddNumberToObject(object, "kernels", (double)counts->kernels);
    cJSON_AddNumberToObject(object, "compiled", (double)counts->compiled);
    cJSON_AddNumberToObject(object, "cached", (double)(counts->kernels - counts->compiled));
    add_string_or_null(object, "oldest_driver", version_text(counts->driver_version));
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
    }
    print_json(report);
}

static outcome summarise(const batch *all, const char *cache_dir) {
    kiln_precompile_result total = {0};
    size_t failures = 0;
    for (size_t i = 0; i < all->count; i++) {
        const job *work = &all->jobs[i];
        failures += work->error != NULL;
        if (work->error) continue;
        total.kernels += work->counts.kernels;
        total.compiled += work->counts.compiled;
        if (work->counts.driver_version > total.driver_version)
            total.driver_version = work->counts.driver_version;
    }
    if (all->asked->given[OPTION_JSON]) {
        print_as_json(all, &total, cache_dir);
    } else if (total.kernels) {
        printf("in %s: ", cache_dir);
        print_counts(&total);
        printf("oldest driver that will do: CUDA %s\n", version_text(total.driver_version));
    }
    return failures ? FAIL("%zu of %zu failed", failures, all->count) : DONE;
}

static outcome open_targets(const request *asked, kiln_context **contexts) {
    if (asked->archs.count == 0)
        return open_gpu(asked, "or --arch, to know the target", &contexts[0]);
    for (size_t i = 0; i < asked->archs.count; i++)
        TRY(checked(open_context(asked, asked->archs.items[i], &contexts[i])));
    return DONE;
}

outcome command_compile(const request *asked) {
    string_list specs = {0};
    TRY(gather_specs(asked, &specs));
    const size_t targets = asked->archs.count ? asked->archs.count : 1;
    kiln_context **contexts = allocate(targets, sizeof(kiln_context *));
    outcome result = open_targets(asked, contexts);
    if (result == DONE) {
        batch all = {
            .asked = asked, .count = specs.count * targets, .reporting = PTHREAD_MUTEX_INITIALIZER};
        all.jobs = allocate(all.count, sizeof *all.jobs);
        for (size_t i = 0; i < all.count; i++)
            all.jobs[i] = (job){.spec = specs.items[i / targets], .context = contexts[i % targets]};
        run_batch(&all);
        result = summarise(&all, describe_context(contexts[0]).cache_dir);
    }
    for (size_t i = 0; i < targets; i++) kiln_close(contexts[i]);
    return result;
}
