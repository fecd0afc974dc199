/* Eight threads on one context, each with a stream. tools/test --threads runs this under
 * ThreadSanitizer. */
#include "machine.h"

#include "device/driver.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 8 };

/* Past the length at which a sum is split, and so needs scratch; the CPU has no such thing. */
static int64_t longest = 1 << 21;
static int rounds = 60;
static kiln_op *add, *total;
static pthread_barrier_t gate;

typedef struct worker {
    pthread_t thread;
    int number;
    kiln_stream stream;
    float *memory, *host;
    kiln_status status;
    error_text message;
} worker;

/* Sums of these are exact in f32, in any order, and differ from thread to thread. */
static float term(const worker *self, int64_t at) { return (float)(at % (self->number + 2) == 0); }

static kiln_status launch_sum(const worker *self, float *terms, int64_t length, float *result) {
    const kiln_tensor x = floats(terms, 0, length), out = floats(result, 0, 0);
    const kiln_arg args[] = {KILN_TENSOR("x", &x), KILN_TENSOR("out", &out)};
    return kiln_launch(total, args, COUNT_OF(args), self->stream);
}

/* y = x + x, and then its sum: so the second launch also shows that it waited for the first. */
static kiln_status play_round(worker *self, kiln_op *op, int round) {
    const int64_t length = (longest - 101 * self->number - round) / (1 + round % 4 * 33);
    float *x = self->memory + round % 3, *y = self->memory + longest + 64,
          *result = y + longest + 64;
    const kiln_tensor in = floats(x, 0, length), out = floats(y, 0, length);
    const kiln_arg args[] = {KILN_TENSOR("a", &in), KILN_TENSOR("b", &in),
                             KILN_TENSOR("out", &out)};
    float got = 0, wanted = 0;
    TRY(kiln_launch(op, args, COUNT_OF(args), self->stream));
    TRY(launch_sum(self, y, length, result));
    TRY(kiln_copy(context, &got, result, sizeof got, self->stream));
    TRY(kiln_synchronize(context, self->stream));
    if (fake) return KILN_OK;
    for (int64_t i = 0; i < length; i++) wanted += 2 * self->host[i + round % 3];
    return got == wanted
               ? KILN_OK
               : FAIL(KILN_ERROR_MISMATCH, "round %d: got %.9g, want %.9g", round, got, wanted);
}

/* Now and then with an op of the thread's own, which has the shared one's kernels. */
static kiln_status play(worker *self) {
    kiln_status status = KILN_OK;
    for (int round = 0; round < rounds && status == KILN_OK; round++) {
        kiln_op *own = NULL;
        kiln_context_info info = {.size = sizeof info};
        if ((round + self->number) % 5 == 0) TRY(kiln_op_load(context, "add", NULL, &own));
        status = play_round(self, own ? own : add, round);
        kiln_op_free(own);
        TRY(kiln_context_describe(context, &info));
    }
    return status;
}

static void *work(void *user) {
    worker *self = user;
    pthread_barrier_wait(&gate);
    self->status = play(self);
    self->message = error_copy();
    return NULL;
}

static void hire(worker *self, int number) {
    const size_t count = (size_t)longest + 64;
    *self = (worker){.number = number, .host = calloc(count, sizeof(float))};
    assert_non_null(self->host);
    for (size_t i = 0; i < count && !fake; i++) self->host[i] = term(self, (int64_t)i);
    assert_ok(kiln_stream_create(context, &self->stream));
    assert_ok(kiln_alloc(context, (2 * count + 1) * sizeof(float), (void **)&self->memory));
    assert_ok(kiln_copy(context, self->memory, self->host, count * sizeof(float), self->stream));
}

static void dismiss(worker *self) {
    if (self->status != KILN_OK) fail_msg("thread %d: %s", self->number, self->message.text);
    kiln_free(context, self->memory);
    kiln_stream_free(context, self->stream);
    free(self->host);
}

static void eight_threads_launch_on_eight_streams(void **state) {
    (void)state;
    static worker workers[THREADS];
    pthread_barrier_init(&gate, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        hire(&workers[i], i);
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) assert_int_equal(pthread_join(workers[i].thread, NULL), 0);
    for (int i = 0; i < THREADS; i++) dismiss(&workers[i]);
    pthread_barrier_destroy(&gate);
    if (fake) assert_true(fake->scratch_allocations >= THREADS && !fake->misuse);
}

static void *sum_everything(void *user) {
    worker *self = user;
    self->status = launch_sum(self, self->memory, longest, self->memory + 2 * longest);
    self->message = error_copy();
    return NULL;
}

/* The capture is in the strictest mode, as PyTorch makes it. */
static void scratch_leaves_another_threads_capture_alone(void **state) {
    (void)state;
    if (!driver.version) skip();
    static worker other;
    size_t scratch_bytes = 0;
    const kiln_tensor x = floats(NULL, 0, longest), out = floats(NULL, 0, 0);
    assert_ok(kiln_prepare(total, (kiln_arg[]){KILN_TENSOR("x", &x), KILN_TENSOR("out", &out)}, 2,
                           &scratch_bytes));
    assert_true(scratch_bytes > 0);

    CUcontext primary;
    kiln_stream captured;
    kiln_graph graph;
    hire(&other, 0);
    assert_ok(kiln_stream_create(context, &captured));
    assert_ok(DRIVER(cuDevicePrimaryCtxRetain, &primary, 0));
    assert_ok(DRIVER(cuCtxPushCurrent, primary));
    assert_ok(DRIVER(cuStreamBeginCapture, captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_ok(kiln_fill(context, other.memory, 0, sizeof(float), captured));
    assert_int_equal(pthread_create(&other.thread, NULL, sum_everything, &other), 0);
    assert_int_equal(pthread_join(other.thread, NULL), 0);
    assert_ok(kiln_capture_end(context, captured, &graph));
    assert_ok(kiln_synchronize(context, other.stream));
    dismiss(&other);
    kiln_graph_free(context, graph);
    kiln_stream_free(context, captured);
    assert_ok(DRIVER(cuCtxPopCurrent, &primary));
    assert_ok(DRIVER(cuDevicePrimaryCtxRelease, 0));
}

int main(int argc, char **argv) {
    open_machine(argc, argv);
    if (!driver.version) {
        longest = 1 << 11;
        rounds = 20;
    }
    add = load_op(context, "add", NULL);
    total = load_op(context, "sum", NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eight_threads_launch_on_eight_streams),
        cmocka_unit_test(scratch_leaves_another_threads_capture_alone),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    kiln_op_free(add);
    kiln_op_free(total);
    kiln_close(context);
    return failures;
}
