#include "sweep.h"

#include "emulator.h"
#include "verify/verify.h"

kiln_context *context;
bool on_gpu, full;
uint64_t shard, shards = 1;

void check_workload(kiln_op *op, const char *fields, const workload *shapes, uint64_t seed) {
    verifier run = {.op = op, .seed = seed, .guard_bytes = getenv("KILN_TEST_UNGUARDED") ? 0 : 256};
    if (verify_workload(&run, shapes) != KILN_OK) fail_msg("%s: %s", fields, kiln_last_error());
}

bool plans_kernel(kiln_op *op, const workload *shapes, const char *kernel) {
    call bound;
    plan steps;
    assert_ok(call_bind_workload(op->spec, shapes, &bound));
    op_plan(op, &bound, &steps);
    for (int s = 0; s < steps.step_count; s++)
        if (strcmp(steps.steps[s].kernel.strategy->name, kernel) == 0) return true;
    return false;
}

bool finish_random_call(kiln_op *op, text *fields, workload *call, const char *kernel,
                        uint64_t seed, bool run) {
    assert_ok(call_complete_workload(op->spec, call));
    const bool taken = plans_kernel(op, call, kernel);
    if (run) check_workload(op, fields->data, call, seed);
    text_free(fields);
    kiln_op_free(op);
    return taken;
}

void check_random_calls(random_call *make_call, const char *const *kernels, size_t kernel_count,
                        uint64_t count, uint64_t least_percent) {
    for (size_t i = 0; i < kernel_count; i++) {
        uint64_t dealt = 0, taken = 0;
        for (uint64_t seed = i; seed < count; seed += kernel_count, dealt++)
            taken += make_call(kernels[i], seed, seed % shards == shard);
        print_message("%s takes %d of %d calls\n", kernels[i], (int)taken, (int)dealt);
        assert_true(taken > 0 && 100 * taken >= least_percent * dealt);
    }
}

int run_sweeps(int argc, char **argv, const struct CMUnitTest *tests, size_t count) {
    on_gpu = argc > 1 && strcmp(argv[1], "gpu") == 0;
    full = getenv("KILN_TEST_FULL") != NULL;
    if (argc > 3) {
        shard = strtoull(argv[2], NULL, 10);
        shards = strtoull(argv[3], NULL, 10);
    }
    if (on_gpu)
        context = open_gpu_or_skip();
    else
        assert_ok(emulator_open(90, NULL, &context));
    if (argc > 4 && argv[4][0]) cmocka_set_test_filter(argv[4]);
    const int failures = _cmocka_run_group_tests("sweeps", tests, count, NULL, NULL);
    kiln_close(context);
    return failures != 0;
}
