/* Each allocation of a whole search fails in turn. The scripted device lets a search succeed, and
 * so reach the writing of its winner. */
#include "fixture.h"
#include "heap.h"
#include "scripted.h"

#include <kiln/tune.h>

static const char before[] = "{'kiln': 1, 'extends': 'add', 'tune': {'size': [512, 1024]}}";

static kiln_status tune(kiln_tune_result *result) {
    const kiln_tune_options options = {.size = sizeof options, .output = "mine.json", .jobs = 1};
    kiln_context *context = NULL;
    kiln_op *op = NULL;
    kiln_workload *shapes = NULL;
    kiln_status status =
        scripted_open(&(kiln_options){.size = sizeof(kiln_options), .cache_dir = ""}, &context);
    if (status == KILN_OK) status = kiln_op_load(context, "mine.json", NULL, &op);
    if (status == KILN_OK)
        status = kiln_workload_parse(op, json("{'shapes': {'a': [64], 'b': [64]}}"), &shapes);
    if (status == KILN_OK) status = kiln_tune(op, shapes, &options, result);
    kiln_workload_free(shapes);
    kiln_op_free(op);
    kiln_close(context);
    return status;
}

/* A candidate that meets the failure may just lose, so a search can still succeed. */
static void any_allocation_of_a_search_may_fail_and_the_spec_stays_whole(void **state) {
    (void)state;
    scripted.script = "'size': 512=5000;'size'=9000;"; /* so slow that a lap has few launches */
    kiln_context *checker = open_context("cpu");
    for (int failing = 0, count = 0; failing <= count; failing++) {
        kiln_tune_result result = {.size = sizeof result};
        save_json("mine.json", before);
        error_set("%s", "");
        heap_watch(failing, false);
        const kiln_status status = tune(&result);
        const heap_record heap = heap_stop();
        if (failing == 0) {
            assert_true(status == KILN_OK && result.saved);
            count = heap.allocations;
        }
        if (heap.leaks || (status != KILN_OK && !strstr(kiln_last_error(), "out of host memory")))
            fail_msg("with number %d failing: %d leaks, %s: %s", failing, heap.leaks,
                     kiln_status_name(status), kiln_last_error());
        text after = load("mine.json");
        assert_int_equal(strcmp(after.data, json(before)) != 0, status == KILN_OK && result.saved);
        text_free(&after);
        kiln_op_free(load_op(checker, "mine.json", NULL));
    }
    kiln_close(checker);
}

int main(void) {
    struct CMUnitTest tests[] = {
        cmocka_unit_test(any_allocation_of_a_search_may_fail_and_the_spec_stays_whole),
    };
    return run_isolated(tests, COUNT_OF(tests), NULL, NULL);
}
