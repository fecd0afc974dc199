/* kiln_bench. */
#include "api/sized.h"
#include "tune/stopwatch.h"

static kiln_status measure(stopwatch *watch, kiln_op *op, const kiln_workload *shapes,
                           kiln_graph *lap, kiln_bench_result *result) {
    size_t scratch_bytes;
    double laps[MOST_LAPS];
    TRY(kiln_prepare(op, shapes->args, shapes->count, &scratch_bytes));
    TRY(stopwatch_start(watch, op, &shapes->call, 0));
    TRY(trial_reserve(&watch->trial, scratch_bytes));
    for (int i = 0; i < 2; i++) TRY(stopwatch_once(watch, NULL, &laps[0]));
    TRY(kiln_synchronize(op->context, watch->stream));
    TRY(stopwatch_capture(watch, NULL, lap));
    TRY(stopwatch_laps(watch, *lap, MOST_LAPS, laps));
    *result = (kiln_bench_result){.microseconds = median(laps, MOST_LAPS),
                                  .bytes = watch->work.bytes,
                                  .flops = watch->work.flops};
    return kiln_synchronize(op->context, watch->stream);
}

kiln_status kiln_bench(kiln_op *op, const kiln_workload *shapes, kiln_bench_result *result) {
    REQUIRE(op);
    REQUIRE(shapes);
    REQUIRE(result);
    TRY(sized_check("kiln_bench_result", result));
    TRY(op_status(op, context_need_device(op->context)));
    TRY(op_status(op, context_need_kernels(op->context)));
    TRY(op_status(op, op_check_workload(op, shapes)));
    stopwatch watch = {0};
    kiln_graph lap = NULL;
    kiln_bench_result ours;
    const kiln_status status = measure(&watch, op, shapes, &lap, &ours);
    kiln_graph_free(op->context, lap);
    stopwatch_free(&watch);
    TRY(status);
    return sized_write("kiln_bench_result", result, &ours, sizeof ours);
}
