/* Starts workers, keeps what they report, shows progress, and ends a worker that hangs. */
#include "tuning.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    TICK_MILLISECONDS = 50,
    USUAL_TIMEOUT_SECONDS = 10,
    USUAL_COMPILE_SECONDS = 120,
    LAUNCHES_TO_WAIT_FOR = 50, /* of the best kernel, when they take longer than that */
    MOST_PROBLEMS_TOLD = 10,
};

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};
static volatile sig_atomic_t signals_caught;

typedef struct watch {
    tuning *job;
    pid_t worker;
    bool opened, ended_some, found_culprit; /* by this worker */
    bool running;
    kiln_candidate latest; /* what is running */
    kiln_tune_progress progress;
    int silent_ticks; /* counted, so that a suspended command does not take its rest for a hang */
    double heard_at, compile_seconds; /* the second is how long `progress.compiling` has lasted */
    bool terminal, line_shown, abandoned;
    double shown_at, stopped_at;
    int problems;
} watch;

/* ---- Progress -------------------------------------------------------------------------------- */

static void clear_line(watch *state) {
    if (state->line_shown) fputs("\r\033[K", stderr);
    state->line_shown = false;
}

/* A terminal gets one line that changes, and a log a new one now and then. */
static void show_progress(watch *state) {
    const tuning *job = state->job;
    const kiln_tune_progress *progress = &state->progress;
    const double now = clock_seconds();
    if (!progress->candidates || now - state->shown_at < (state->terminal ? 0.2 : 5)) return;
    state->shown_at = now;
    clear_line(state);
    fprintf(stderr, "kiln: %" PRIu64 " of %" PRIu64 " candidates", progress->tried,
            progress->candidates);
    if (progress->best_microseconds > 0)
        fprintf(stderr, ", best %s", time_text(progress->best_microseconds));
    if (progress->seconds_left > 0) {
        fprintf(stderr, ", about %.0f s left", ceil(progress->seconds_left));
        if (job->current + 1 < job->count) fputs(" for this workload", stderr);
    }
    if (!state->terminal) fputc('\n', stderr);
    state->line_shown = state->terminal;
}

/* ---- Messages -------------------------------------------------------------------------------- */

static void keep_candidate(watch *state, const kiln_candidate *told) {
    search_record *record = &state->job->records[state->job->current];
    size_t at = 0;
    while (at < record->count && strcmp(record->candidates[at].tile, told->tile) != 0) at++;
    if (at == record->count) record->candidates = make_room(record->candidates, at, sizeof *told);
    record->candidates[at] = *told;
    record->count += at == record->count;
    state->found_culprit |= told->state == KILN_CANDIDATE_FAULTED;
    if (!told->problem[0] || ++state->problems > MOST_PROBLEMS_TOLD + 1) return;
    clear_line(state);
    if (state->problems > MOST_PROBLEMS_TOLD)
        say("more candidates have problems; --report and --json list them all");
    else
        say("%s: %s: %s", tile_words(told->tile), state_name(told->state), told->problem);
}

static void begin_search(watch *state) {
    const tuning *job = state->job;
    search_record *record = &job->records[job->current];
    if (record->started > 0) return;
    record->started = state->shown_at = clock_seconds();
    state->problems = 0;
    if (job->count == 1)
        say("%s", record->workload);
    else
        say("%zu of %zu: %s", job->current + 1, job->count, record->workload);
}

static void end_search(watch *state, const char *error) {
    search_record *record = &state->job->records[state->job->current++];
    record->seconds = clock_seconds() - record->started;
    record->error = error;
    state->progress = (kiln_tune_progress){0};
    state->ended_some = true;
    clear_line(state);
    if (error) say("%s", error);
}

/* A gap between messages counts for little, since the command may have been suspended. Once the
 * winner is saved, the worker sees to its own end. */
static void time_compile(watch *state, const kiln_tune_progress *told) {
    const double longest_gap = 1, now = clock_seconds();
    const bool same = told->compiling[0] && !told->result &&
                      strcmp(told->compiling, state->progress.compiling) == 0;
    state->compile_seconds =
        same ? state->compile_seconds + fmin(now - state->heard_at, longest_gap) : 0;
    state->heard_at = now;
}

static void take_message(watch *state, const message *told) {
    tuning *job = state->job;
    state->silent_ticks = 0;
    state->running = false;
    if (told->kind == OPENED) {
        state->opened = true;
        if (job->gpu) return;
        job->gpu = format_string("%s", told->opened.gpu);
        job->arch = format_string("%s", told->opened.arch);
        say("%s %s for %s (%s)", job->dry_run ? "compiling" : "tuning", job->name, job->gpu,
            job->arch);
        return;
    }
    begin_search(state);
    if (told->kind == ENDED) {
        job->records[job->current].result = told->ended.result;
        end_search(state,
                   told->ended.status == KILN_OK ? NULL : format_string("%s", told->ended.error));
        return;
    }
    time_compile(state, &told->progress);
    state->progress = told->progress;
    if (!told->has_candidate) return;
    state->latest = told->candidate;
    state->running = told->candidate.state == KILN_CANDIDATE_RUNNING;
    if (!state->running) keep_candidate(state, &told->candidate);
}

/* ---- Workers --------------------------------------------------------------------------------- */

static void count_signal(int number) {
    (void)number;
    signals_caught++;
}

static void handle_stop_signals(void (*handler)(int)) {
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        struct sigaction action;
        sigaction(stop_signals[i], NULL, &action);
        if (action.sa_handler == SIG_IGN) continue; /* as under nohup */
        action = (struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART};
        sigaction(stop_signals[i], &action, NULL);
    }
}

/* One request may arrive twice: sent to the command, and to its process group. */
static void heed_signals(watch *state) {
    const double echo_seconds = 0.5;
    if (signals_caught == 0) return;
    signals_caught = 0;
    if (atomic_exchange(state->job->stop, 1)) {
        state->abandoned = clock_seconds() - state->stopped_at > echo_seconds;
        return;
    }
    state->stopped_at = clock_seconds();
    clear_line(state);
    say("interrupted: finishing with the best so far; interrupt again to stop at once");
}

static outcome start_worker(watch *state, int *channel) {
    int ends[2];
    if (pipe(ends) != 0) return FAIL("cannot make a pipe: %s", strerror(errno));
    const pid_t command = getpid();
    fflush(NULL);
    state->worker = fork();
    if (state->worker == 0) {
        close(ends[0]);
        handle_stop_signals(SIG_IGN);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        _exit(getppid() == command ? (int)run_worker(state->job, ends[1]) : FAILED);
    }
    const outcome result =
        state->worker > 0 ? DONE : FAIL("cannot start a process: %s", strerror(errno));
    close(ends[1]);
    if (result != DONE) close(ends[0]);
    *channel = ends[0];
    state->opened = state->ended_some = state->found_culprit = state->running = false;
    state->progress.compiling[0] = '\0';
    state->compile_seconds = 0;
    return result;
}

static double patience(const watch *state) {
    if (state->job->asked->timeout > 0) return state->job->asked->timeout;
    return fmax(USUAL_TIMEOUT_SECONDS,
                1e-6 * LAUNCHES_TO_WAIT_FOR * state->progress.best_microseconds);
}

static double compile_patience(const watch *state) {
    const double asked = state->job->asked->compile_timeout;
    return asked > 0 ? asked : USUAL_COMPILE_SECONDS;
}

static bool compiler_hangs(const watch *state) {
    return state->compile_seconds >= compile_patience(state);
}

/* False when the worker did not end by itself. */
static bool listen_to_worker(watch *state, int channel) {
    message told;
    for (size_t have = 0; !state->abandoned; heed_signals(state), show_progress(state)) {
        const int ready = poll(&(struct pollfd){channel, POLLIN, 0}, 1, TICK_MILLISECONDS);
        if (ready == 0 && state->running &&
            1e-3 * TICK_MILLISECONDS * ++state->silent_ticks >= patience(state))
            break;
        if (ready <= 0) continue;
        const ssize_t got = read(channel, (char *)&told + have, sizeof told - have);
        if (got <= 0) return true;
        have = (have + (size_t)got) % sizeof told;
        if (have == 0) take_message(state, &told);
        if (compiler_hangs(state)) break;
    }
    return false;
}

static void blame_latest(watch *state, const char *problem) {
    state->latest.state = KILN_CANDIDATE_FAULTED;
    state->latest.microseconds = 0;
    snprintf(state->latest.problem, sizeof state->latest.problem, "%s", problem);
    keep_candidate(state, &state->latest);
}

/* The next worker takes up a search past this tile. A dry run cannot be taken up, so it ends. */
static void blame_compiler(watch *state) {
    kiln_candidate hung = {.size = sizeof hung,
                           .state = KILN_CANDIDATE_FAILED,
                           .registers = -1,
                           .spill_bytes = -1,
                           .shared_bytes = -1};
    memcpy(hung.tile, state->progress.compiling, sizeof hung.tile);
    snprintf(hung.problem, sizeof hung.problem, "the compiler hung: no result in %g s",
             compile_patience(state));
    keep_candidate(state, &hung);
    if (state->job->dry_run) end_search(state, "the dry run stopped at a compile that hung");
}

/* Each worker gets further than the one before: past a candidate, a search or a workload. */
static outcome run_one_worker(watch *state) {
    tuning *job = state->job;
    int channel, ending = 0;
    TRY(start_worker(state, &channel));
    const bool left = listen_to_worker(state, channel);
    if (!left) kill(state->worker, SIGKILL);
    close(channel);
    waitpid(state->worker, &ending, 0);
    clear_line(state);
    if (state->abandoned || job->current == job->count ||
        (WIFEXITED(ending) && WEXITSTATUS(ending) == DONE && state->ended_some))
        return DONE;

    const char *death = WIFSIGNALED(ending)
                            ? format_string("the searching process was ended by a signal: %s",
                                            strsignal(WTERMSIG(ending)))
                            : "the searching process ended early";
    if (!state->opened) return WIFSIGNALED(ending) ? FAIL("%s", death) : FAILED;
    if (compiler_hangs(state)) {
        blame_compiler(state);
    } else if (state->running) {
        blame_latest(state,
                     left ? death : format_string("it hung: no result in %g s", patience(state)));
    } else if (!state->found_culprit) {
        search_record *record = &job->records[job->current];
        begin_search(state);
        if (record->salvaging || record->count == 0 || job->dry_run) {
            end_search(state, death);
        } else {
            say("%s; finishing with the best so far", death);
            record->salvaging = true;
        }
    }
    return DONE;
}

outcome supervise(tuning *job) {
    job->stop =
        mmap(NULL, sizeof *job->stop, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (job->stop == MAP_FAILED) return FAIL("cannot share memory: %s", strerror(errno));
    watch state = {.job = job,
                   .terminal = isatty(STDERR_FILENO) && !job->asked->given[OPTION_VERBOSE]};
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, no worker's status could be had */
    handle_stop_signals(count_signal);
    outcome result = DONE;
    /* After an interrupt, only a search that has begun is taken to its end. */
    while (result == DONE && job->current < job->count && !state.abandoned &&
           (!atomic_load(job->stop) || job->records[job->current].started > 0))
        result = run_one_worker(&state);
    handle_stop_signals(SIG_DFL);
    if (atomic_load(job->stop)) result = FAILED;
    munmap(job->stop, sizeof *job->stop);
    return result;
}
