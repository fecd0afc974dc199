/* Times a workload as a graph of launches over several copies of its buffers. */
#include "api/sized.h"
#include "family/family.h"
#include "tune/trial.h"

enum { MOST_COPIES = 512, LEAST_LAUNCHES = 8, WARM_UP_LAPS = 2, LAPS = 15 };

typedef struct stopwatch {
    kiln_context *context;
    trial trial;
    kiln_stream stream;
    kiln_event start, end;
    kiln_graph graph;
} stopwatch;

static kiln_status capture(stopwatch *watch, size_t launches) {
    TRY(kiln_capture_begin(watch->context, watch->stream));
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < launches && status == KILN_OK; i++)
        status = trial_launch(&watch->trial, i % watch->trial.copies, watch->stream);
    const kiln_status ended = kiln_capture_end(watch->context, watch->stream, &watch->graph);
    return status == KILN_OK ? ended : status;
}

static kiln_status time_lap(const stopwatch *watch, double *microseconds) {
    TRY(kiln_event_record(watch->context, watch->start, watch->stream));
    TRY(kiln_graph_launch(watch->context, watch->graph, watch->stream));
    TRY(kiln_event_record(watch->context, watch->end, watch->stream));
    return kiln_event_elapsed(watch->context, watch->start, watch->end, microseconds);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static kiln_status measure(stopwatch *watch, kiln_op *op, const workload *shapes,
                           kiln_bench_result *result) {
    kiln_context *context = watch->context;
    TRY(trial_start(&watch->trial, op, shapes, 0));
    const family *kind = family_of(op->spec);
    const call *bound = &watch->trial.bound;
    const cost work = kind->cost ? kind->cost(bound) : (cost){call_bytes(bound), 0};
    const int64_t copies =
        min_i64(divide_up(4 * (int64_t)context->device->l2_bytes + 1, (int64_t)work.bytes + 1),
                MOST_COPIES);
    const size_t launches = (size_t)(copies * divide_up(LEAST_LAUNCHES, copies));

    TRY(kiln_stream_create(context, &watch->stream));
    TRY(kiln_event_create(context, &watch->start));
    TRY(kiln_event_create(context, &watch->end));
    TRY(trial_fill(&watch->trial, 1, (size_t)copies, watch->stream));
    TRY(trial_launch(&watch->trial, 0, watch->stream));
    TRY(kiln_synchronize(context, watch->stream));
    TRY(capture(watch, launches));
    double laps[WARM_UP_LAPS + LAPS];
    for (size_t i = 0; i < COUNT_OF(laps); i++) TRY(time_lap(watch, &laps[i]));
    qsort(laps + WARM_UP_LAPS, LAPS, sizeof *laps, ascending);
    *result = (kiln_bench_result){.microseconds = laps[WARM_UP_LAPS + LAPS / 2] / (double)launches,
                                  .bytes = work.bytes,
                                  .flops = work.flops};
    return kiln_synchronize(context, watch->stream);
}

kiln_status kiln_bench(kiln_op *op, const kiln_workload *shapes, kiln_bench_result *result) {
    REQUIRE(op);
    REQUIRE(shapes);
    REQUIRE(result);
    TRY(sized_check("kiln_bench_result", result));
    TRY(op_status(op, context_need_device(op->context)));
    TRY(op_status(op, context_need_kernels(op->context)));
    TRY(op_status(op, op_check_workload(op, shapes)));
    stopwatch watch = {.context = op->context};
    kiln_bench_result ours;
    const kiln_status status = measure(&watch, op, &shapes->call, &ours);
    kiln_graph_free(watch.context, watch.graph);
    trial_free(&watch.trial);
    kiln_event_free(watch.context, watch.start);
    kiln_event_free(watch.context, watch.end);
    kiln_stream_free(watch.context, watch.stream);
    TRY(status);
    return sized_write("kiln_bench_result", result, &ours, sizeof ours);
}
