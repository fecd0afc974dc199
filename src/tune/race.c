/* A GPU's clock follows its load and heat, by more than the gaps between good tiles. So a time is
 * always taken as a ratio to that of another candidate, which runs just before or after. */
#include "tune/race.h"

#include <math.h>

enum {
    GUARD_BYTES = 1024,
    TIMED_LAPS = 2, /* in a turn, after one to warm up */
    HEAT_ROUNDS = 3,
    MOST_FINALISTS = 12,
    LEAST_ROUNDS = 5,
    MOST_ROUNDS = 25,
    START_MICROSECONDS = 100, /* what starting a lone launch may add by chance */
};

/* So many times the best, a candidate is given up: after a lone launch, after a turn, and after a
 * turn beside the pacer. */
static const double HOPELESS = 2, FAR_BEHIND = 1.4, BEHIND = 1.1;
static const double LEAST_NOISE = 0.01;

typedef struct entrant {
    candidate *candidate;
    loaded_tile loaded;
    kiln_graph lap;
    double times[MOST_ROUNDS];
} entrant;

kiln_status race_start(race *track, kiln_op *op, const workload *shapes) {
    TRY(stopwatch_start(&track->watch, op, shapes, GUARD_BYTES));
    return probe_start(&track->check, &track->watch.trial);
}

void race_free(race *track) {
    /* A workload's own "values" may hold bad ids, which are not the caller's to hear of. */
    if (track->check.trial) (void)kiln_poll(track->watch.context);
    probe_free(&track->check);
    stopwatch_free(&track->watch);
}

static void set_state(const race *track, candidate *which, kiln_candidate_state state,
                      const char *problem) {
    which->state = state;
    which->tried |= state != KILN_CANDIDATE_RUNNING;
    track->announce(track->user, which, problem);
}

/* Puts a failure down to the candidate. */
static kiln_status blame(const race *track, candidate *which, kiln_status status) {
    if (status == KILN_ERROR_NO_KERNEL)
        return FAIL(status, "tuning needs a compiler: %s", kiln_last_error());
    const error_text copied = error_copy();
    const char *problem = copied.text;
    device *on = track->watch.context->device;
    const bool lost = on->ops->synchronize(on, track->watch.stream) != KILN_OK;
    if (lost || status != KILN_ERROR_MISMATCH) which->microseconds = 0;
    set_state(track, which,
              lost                            ? KILN_CANDIDATE_FAULTED
              : status == KILN_ERROR_MISMATCH ? KILN_CANDIDATE_WRONG
                                              : KILN_CANDIDATE_FAILED,
              problem);
    return lost ? FAIL(KILN_ERROR_DRIVER,
                       "a candidate faulted, and this process can no longer use the GPU: %s",
                       problem)
                : KILN_OK;
}

static kiln_status load(race *track, entrant *runner) {
    TRY(compilers_load(track->pool, runner->candidate, &runner->loaded));
    return trial_reserve(&track->watch.trial, runner->candidate->scratch_bytes);
}

static void tell_running(const race *track, const entrant *runner) {
    candidate running = *runner->candidate;
    set_state(track, &running, KILN_CANDIDATE_RUNNING, NULL);
}

/* The lesser of two, since a delay on the host can only add. */
static kiln_status launch_alone(race *track, const entrant *runner, double *microseconds) {
    double times[2];
    for (size_t i = 0; i < COUNT_OF(times); i++) {
        tell_running(track, runner);
        TRY(stopwatch_once(&track->watch, &runner->loaded, &times[i]));
    }
    *microseconds = fmin(times[0], times[1]);
    return KILN_OK;
}

static kiln_status take_turn(const race *track, entrant *runner, int round) {
    const double least = 1e-3; /* keeps ratios and logarithms finite */
    double laps[TIMED_LAPS];
    if (!runner->lap) TRY(stopwatch_capture(&track->watch, &runner->loaded, &runner->lap));
    TRY(stopwatch_laps(&track->watch, runner->lap, TIMED_LAPS, laps));
    runner->times[round] = fmax(fmin(laps[0], laps[1]), least);
    return KILN_OK;
}

/* The median of a's times over b's, round by round. `error` gets its standard error. */
static double compare_times(const entrant *a, const entrant *b, int rounds, double *error) {
    const double errors_a_deviation = 1.4826 * 1.2533; /* for a bell curve's median deviation */
    double ratios[MOST_ROUNDS];
    for (int i = 0; i < rounds; i++) ratios[i] = a->times[i] / b->times[i];
    const double middle = median(ratios, rounds);
    for (int i = 0; i < rounds; i++) ratios[i] = fabs(ratios[i] - middle);
    if (error) *error = errors_a_deviation * median(ratios, rounds) / sqrt(rounds);
    return middle;
}

static double median_time(const entrant *runner, int rounds) {
    entrant sorted = *runner;
    return median(sorted.times, rounds);
}

static kiln_status check(race *track, const entrant *runner) {
    tell_running(track, runner);
    return probe_check(&track->check, &runner->loaded, runner->candidate == track->space->items,
                       track->watch.stream);
}

/* ---- Heats ----------------------------------------------------------------------------------- */

static kiln_status run_heat(race *track, entrant *own, entrant *pacer, bool *given_up) {
    const double best = track->best > 0 ? track->best : INFINITY;
    double *time = &own->candidate->microseconds;
    *given_up = true;
    TRY(load(track, own));
    if (pacer->candidate) TRY(load(track, pacer));
    TRY(launch_alone(track, own, time));
    const double alone = *time;
    if (alone > HOPELESS * (best + track->start_delay) + START_MICROSECONDS) return KILN_OK;
    for (int round = 0; round < HEAT_ROUNDS; round++) {
        tell_running(track, own);
        TRY(take_turn(track, own, round));
        *time = median_time(own, round + 1);
        if (round == 0 && *time > FAR_BEHIND * best) return KILN_OK;
        if (!pacer->candidate) continue;
        TRY(take_turn(track, pacer, round));
        *time = pacer->candidate->microseconds * compare_times(own, pacer, round + 1, NULL);
        if (round == 0 && *time > BEHIND * best) return KILN_OK;
    }
    if (!pacer->candidate) track->start_delay = fmax(alone - *time, 0);
    *given_up = false;
    return check(track, own);
}

kiln_status race_heat(race *track, candidate *which) {
    entrant own = {.candidate = which}, pacer = {.candidate = track->pacer};
    /* The default always reaches the final, so it is never given up. */
    const double best = track->best;
    if (which == track->space->items) track->best = 0;
    bool given_up;
    kiln_status status = run_heat(track, &own, &pacer, &given_up);
    track->best = best;
    if (status != KILN_OK) {
        status = blame(track, which, status);
    } else if (given_up) {
        set_state(track, which, KILN_CANDIDATE_SLOW, NULL);
    } else {
        if (!track->pacer) track->pacer = which;
        if (best == 0 || which->microseconds < best) track->best = which->microseconds;
        set_state(track, which, KILN_CANDIDATE_TIMED, NULL);
    }
    kiln_graph_free(track->watch.context, own.lap);
    kiln_graph_free(track->watch.context, pacer.lap);
    return status;
}

/* ---- The final ------------------------------------------------------------------------------- */

typedef struct final {
    entrant entrants[MOST_FINALISTS]; /* the default first, if it is among them */
    int count, rounds;
    entrant *latest; /* the one that a failure is put down to */
} final;

static double turn_seconds(const race *track) {
    return 1e-6 * (TIMED_LAPS + 1) * (double)track->watch.launches * track->best;
}

double race_least_final_seconds(const race *track) {
    return 2 * LEAST_ROUNDS * turn_seconds(track);
}

static candidate *fastest_outside(const race *track, const final *field) {
    candidate *fastest = NULL;
    for (candidate *each = track->space->items; each < track->space->items + track->space->count;
         each++) {
        if (!candidate_may_win(each) || (fastest && each->microseconds >= fastest->microseconds))
            continue;
        bool inside = false;
        for (int i = 0; i < field->count; i++) inside |= field->entrants[i].candidate == each;
        if (!inside) fastest = each;
    }
    return fastest;
}

static void choose_finalists(race *track, double seconds, final *field) {
    const candidate *fastest = fastest_outside(track, field);
    if (!fastest) return;
    track->best = fastest->microseconds;
    const double turns = seconds / fmax(turn_seconds(track), 1e-6);
    const int room = (int)fmin(fmax(turns / LEAST_ROUNDS, 2), MOST_FINALISTS);
    if (candidate_may_win(track->space->items))
        field->entrants[field->count++].candidate = track->space->items;
    while (field->count < room) {
        candidate *next = fastest_outside(track, field);
        if (!next || next->microseconds > BEHIND * track->best) break;
        field->entrants[field->count++].candidate = next;
    }
    field->rounds = (int)fmin(fmax(turns / field->count, LEAST_ROUNDS), MOST_ROUNDS);
}

/* One that an earlier search timed has no kernels in this process yet. */
static kiln_status fetch_kernels(const race *track, const final *field) {
    compilers_drop_line(track->pool);
    for (int i = 0; i < field->count; i++)
        TRY(compilers_add(track->pool, field->entrants[i].candidate));
    while (compilers_waiting(track->pool) > 0)
        if (!compilers_take(track->pool, false)) track->announce(track->user, NULL, NULL);
    return KILN_OK;
}

static kiln_status run_final(race *track, final *field) {
    entrant *const end = field->entrants + field->count;
    double unused;
    for (field->latest = field->entrants; field->latest < end; field->latest++) {
        TRY(load(track, field->latest));
        TRY(launch_alone(track, field->latest, &unused));
    }
    for (int round = 0; round < field->rounds; round++) {
        for (int i = 0; i < field->count; i++) {
            field->latest = &field->entrants[(round + i) % field->count];
            tell_running(track, field->latest);
            TRY(take_turn(track, field->latest, round));
        }
    }
    for (field->latest = field->entrants; field->latest < end; field->latest++)
        TRY(check(track, field->latest));
    return KILN_OK;
}

static void judge(race *track, const final *field, verdict *outcome) {
    const entrant *first = field->entrants;
    const double pace = median_time(first, field->rounds);
    *outcome = (verdict){first->candidate, LEAST_NOISE};
    double lowest = 1;
    for (const entrant *each = first; each < first + field->count; each++) {
        double error;
        const double ratio = compare_times(each, first, field->rounds, &error);
        const double noise = fmax(3 * error, LEAST_NOISE);
        const bool wins = first->candidate != track->space->items || ratio < 1 - noise;
        each->candidate->microseconds = pace * ratio;
        if (ratio < lowest && (wins || outcome->winner == first->candidate)) outcome->noise = noise;
        if (ratio < lowest && wins) outcome->winner = each->candidate, lowest = ratio;
    }
    track->best = outcome->winner->microseconds;
    for (int i = 0; i < field->count; i++)
        set_state(track, first[i].candidate, KILN_CANDIDATE_FINALIST, NULL);
}

/* Those that were given up beside a finalist that has since failed may be the fastest after all. */
static kiln_status repeat_heats(race *track) {
    candidate *const fastest = fastest_outside(track, &(final){0});
    if (!fastest || fastest->microseconds <= track->best) return KILN_OK;
    track->best = fastest->microseconds;
    track->pacer = fastest;
    for (candidate *each = track->space->items; each < track->space->items + track->space->count;
         each++) {
        if (!each->tried || each->state != KILN_CANDIDATE_SLOW || each->microseconds >= track->best)
            continue;
        const final pair = {.entrants = {{.candidate = fastest}, {.candidate = each}}, .count = 2};
        TRY(fetch_kernels(track, &pair));
        TRY(race_heat(track, each));
    }
    return KILN_OK;
}

/* It starts afresh without any finalist that fails. */
kiln_status race_final(race *track, double seconds, verdict *outcome) {
    for (*outcome = (verdict){0}; !outcome->winner;) {
        final field = {0};
        choose_finalists(track, seconds, &field);
        if (field.count == 0) break;
        TRY(fetch_kernels(track, &field));
        kiln_status status = run_final(track, &field);
        if (status == KILN_OK)
            judge(track, &field, outcome);
        else
            status = blame(track, field.latest->candidate, status);
        for (int i = 0; i < field.count; i++)
            kiln_graph_free(track->watch.context, field.entrants[i].lap);
        TRY(status);
        if (!outcome->winner) TRY(repeat_heats(track));
    }
    return KILN_OK;
}
