/* The limits of a plan, and what planning takes of the stack. */
#include "rig.h"

#include "plan/sample.h"
#include "plan/step.h"
#include "runtime/launch.h"
#include "runtime/resolve.h"

#include <pthread.h>

static const strategy kernel = {.name = "general"};
static struct {
    plan made;
    char after[2 * MAX_PLAN_BYTES];
} guarded;

static void add_steps(plan *made, const call *bound) { plan_add_step(made, &kernel, bound, 1, 32); }
static void add_constants(plan *made, const call *bound) {
    (void)bound;
    step_add_constants(made, "A B C D E F G H I J K L M N O P Q ", (int32_t[17]){0}, 17);
}
static void add_array(plan *made, const call *bound) {
    (void)bound;
    step_add_array(made, "i64", "words", 300, sizeof(int64_t));
}
static void add_full_step(plan *made, const call *bound) {
    add_steps(made, bound);
    step_add_array(made, "i64", "words", MAX_STEP_BYTES / sizeof(int64_t), sizeof(int64_t));
}
static void add_binding(plan *made, const call *bound) {
    step_bind(made, 0, call_address(bound, 0));
}
static void add_map(plan *made, const call *bound) {
    step_set_tensor_map(made, 0, &(tensor_map){.data = call_address(bound, 0)});
}

static void a_plan_that_overflows_is_an_error_and_writes_nothing_past_itself(void **state) {
    (void)state;
    static const struct {
        void (*add)(plan *made, const call *bound);
        int fitting;
        const char *words;
    } rows[] = {
        {add_steps, MAX_STEPS - 1, "more steps"},
        {add_constants, MAX_CONSTANTS / 17, "more constants"},
        {add_array, 1, "more parameters"},
        {add_full_step, MAX_PLAN_BYTES / MAX_STEP_BYTES, "more parameters"},
        {add_binding, MAX_BINDINGS, "more addresses"},
        {add_map, MAX_TENSOR_MAPS, "more tensor maps"},
    };
    rig_open();
    const call bound = {.spec = rig.op->spec, .dtype = KILN_F32};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        memset(&guarded, 0, sizeof guarded);
        add_steps(&guarded.made, &bound);
        for (int count = 0; count < rows[i].fitting; count++) rows[i].add(&guarded.made, &bound);
        assert_ok(plan_check(&guarded.made));
        for (int count = 0; count < 100; count++) rows[i].add(&guarded.made, &bound);
        assert_refused(plan_check(&guarded.made), KILN_ERROR_UNSUPPORTED, rows[i].words);
        assert_in_range(guarded.made.step_count, 1, MAX_STEPS);
        assert_memory_equal(guarded.after, (char[sizeof guarded.after]){0}, sizeof guarded.after);
    }
}

static void only_a_kernel_that_waits_for_the_grid_before_may_start_early(void **state) {
    (void)state;
    static choice chosen;
    const add_call tensors = contiguous_call(1, (int64_t[]){1000});
    const kiln_arg args[] = {KILN_TENSOR("a", &tensors.a), KILN_TENSOR("b", &tensors.b),
                             KILN_TENSOR("out", &tensors.out)};
    call bound;
    use_fake_nvrtc();
    rig_open();
    assert_ok(call_bind(rig.op->spec, args, COUNT_OF(args), BIND_DATA, &bound));
    assert_ok(op_choose(rig.op, &bound, &rig.context->device->target, &chosen));
    strategy own = *chosen.plan.steps[0].kernel.strategy;
    chosen.plan.steps[0].kernel.strategy = &own;
    for (int pdl = 0; pdl <= 1; pdl++) {
        own.pdl = pdl;
        assert_ok(op_queue(rig.op, &chosen.work, NULL));
        assert_int_equal(gpu->latest.pdl, pdl);
    }
}

enum { STACK_BYTES = 1 << 20, PAINT = 0xa7 };

static void *plan_alone(void *bound) {
    plan_call(bound, &rig.context->device->target, &guarded.made);
    return __builtin_frame_address(0);
}

/* Runs the planner on a painted stack, and raises *user to what it took of it. */
static kiln_status measure_stack(void *user, const workload *shapes) {
    static _Alignas(4096) unsigned char stack[STACK_BYTES];
    enum { PAINTED = 256 << 10 };
    call bound;
    pthread_attr_t attributes;
    pthread_t thread;
    void *top;
    TRY(call_bind_workload(rig.op->spec, shapes, &bound));
    unsigned char *at = memset(stack + STACK_BYTES - PAINTED, PAINT, PAINTED);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, STACK_BYTES);
    assert_int_equal(pthread_create(&thread, &attributes, plan_alone, &bound), 0);
    pthread_join(thread, &top);
    pthread_attr_destroy(&attributes);
    while (*at == PAINT) at++;
    *(int64_t *)user = max_i64(*(int64_t *)user, (unsigned char *)top - at);
    return KILN_OK;
}

static void planning_takes_little_stack(void **state) {
    (void)state;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip(); /* their frames are several times as large */
#endif
    int64_t deepest = 0;
    for (size_t i = 0; kiln_builtin_name(i); i++) {
        rig_open_with((kiln_options){.device = "sm_90"}, kiln_builtin_name(i), NULL);
        sampler from = {.spec = rig.op->spec,
                        .dtype = dtype_first(rig.op->spec->dtypes),
                        .gpu = &rig.context->device->target,
                        .visit = measure_stack,
                        .user = &deepest};
        assert_ok(sample_each(&from, SAMPLE_USUAL));
    }
    assert_in_range(deepest, 8 << 10, 24 << 10);
}

int main(void) {
    struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plan_that_overflows_is_an_error_and_writes_nothing_past_itself),
        cmocka_unit_test(only_a_kernel_that_waits_for_the_grid_before_may_start_early),
        cmocka_unit_test(planning_takes_little_stack),
    };
    return run_on_fake_driver(tests, COUNT_OF(tests));
}
