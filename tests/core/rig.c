#include "rig.h"

#include <dirent.h>
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <unistd.h>

test_rig rig;
driver_state *gpu;

static int find_fake(void **state) {
    (void)state;
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    gpu = library ? dlsym(library, "fake_driver") : NULL;
    if (!gpu) print_error("LD_LIBRARY_PATH must lead to the fake libcuda.so.1: use meson test\n");
    return !gpu || setenv("KILN_CACHE_DIR", "cache", 1) != 0 || unsetenv("KILN_CACHE_PATH") != 0;
}

static int check_fake(void **state) {
    (void)state;
    unlink("gate"); /* a test that failed may still hold compiles, which closing waits for */
    rig_close();
    if (gpu->misuse) fail_msg("the driver was misused: %s", gpu->misuse);
    assert_int_equal(gpu->objects, 0);
    return 0;
}

int run_on_fake_driver(struct CMUnitTest *tests, size_t count) {
    return run_isolated(tests, count, find_fake, check_fake);
}

static void keep_message(void *user, kiln_log_level level, const char *message) {
    test_rig *listener = user;
    if (level == KILN_LOG_NOTICE) listener->notices++;
    if (level != KILN_LOG_WARNING) return;
    listener->warnings++;
    snprintf(listener->warning, sizeof listener->warning, "%s", message);
}

void rig_open_with(kiln_options options, const char *spec, const char *overrides) {
    rig_close();
    options.size = sizeof options;
    options.log = keep_message;
    options.log_user = &rig;
    assert_ok(kiln_open(&options, &rig.context));
    rig.op = load_op(rig.context, spec, overrides);
}

void rig_open(void) { rig_open_with((kiln_options){0}, "add", F32_ONLY); }

void rig_close(void) {
    kiln_op_free(rig.op);
    kiln_close(rig.context);
    rig = (test_rig){0};
}

kiln_context_info rig_counts(void) {
    kiln_context_info info = {.size = sizeof info};
    assert_ok(kiln_context_describe(rig.context, &info));
    return info;
}

add_call contiguous_call(int rank, const int64_t *shape) {
    add_call call;
    assert_ok(kiln_tensor_init(&call.a, (void *)A_ADDRESS, KILN_F32, rank, shape));
    call.b = call.out = call.a;
    call.b.data = (void *)B_ADDRESS;
    call.out.data = (void *)OUT_ADDRESS;
    return call;
}

kiln_status launch_call(kiln_op *op, const add_call *call, kiln_stream stream) {
    const kiln_arg args[] = {KILN_TENSOR("a", &call->a), KILN_TENSOR("b", &call->b),
                             KILN_TENSOR("out", &call->out)};
    return kiln_launch(op, args, COUNT_OF(args), stream);
}

kiln_status launch_add(int64_t length, kiln_stream stream) {
    const add_call call = contiguous_call(1, &length);
    return launch_call(rig.op, &call, stream);
}

kiln_status launch_unusual(void) {
    add_call call = contiguous_call(4, (int64_t[]){30, 50, 70, 90});
    for (int axis = 0; axis < 4; axis++) call.a.strides[axis] *= 5 - axis;
    return launch_call(rig.op, &call, NULL);
}

kiln_status prepare_json(const char *quoted) {
    kiln_workload *shapes;
    size_t count;
    assert_ok(kiln_workload_parse(rig.op, json(quoted), &shapes));
    const kiln_arg *args = kiln_workload_args(shapes, &count);
    const kiln_status status = kiln_prepare(rig.op, args, count, NULL);
    kiln_workload_free(shapes);
    return status;
}

void use_no_nvrtc(void) { setenv("KILN_NVRTC", "./absent/libnvrtc.so", 1); }
void use_fake_nvrtc(void) { setenv("KILN_NVRTC", FAKE_NVRTC, 1); }

static int is_nvrtc(struct dl_phdr_info *library, size_t size, void *user) {
    (void)size, (void)user;
    return strstr(library->dlpi_name, "libnvrtc") != NULL;
}

bool nvrtc_is_loaded(void) { return dl_iterate_phdr(is_nvrtc, NULL) != 0; }

static const char *wanted_arch, *wanted_spec, *wanted_overrides;

static void precompile(void) {
    rig_open_with((kiln_options){.device = wanted_arch}, wanted_spec, wanted_overrides);
    assert_ok(kiln_precompile(rig.op, NULL, NULL));
}

void precompile_elsewhere(const char *arch, const char *overrides) {
    wanted_arch = arch;
    wanted_spec = "add";
    wanted_overrides = overrides;
    in_child(precompile);
}

static void precompile_on_fake(void) {
    use_fake_nvrtc();
    precompile();
}

void precompile_on_fake_nvrtc(const char *spec, const char *overrides) {
    wanted_arch = "sm_90";
    wanted_spec = spec;
    wanted_overrides = overrides;
    in_child(precompile_on_fake);
}

static void launch_once(void) {
    rig_open();
    assert_ok(launch_add(1000, NULL));
}

void launch_elsewhere(void) { in_child(launch_once); }

static int is_file(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

int count_files(const char *folder, text *first) {
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, is_file, alphasort);
    if (count > 0 && first) text_format(first, "%s/%s", folder, entries[0]->d_name);
    for (int i = 0; i < count; i++) free(entries[i]);
    free(entries);
    return count < 0 ? 0 : count;
}

bool latest_launch_has(uint64_t word) {
    for (int i = 0; i < FAKE_WORDS; i++)
        if (gpu->latest.words[i] == word) return true;
    return false;
}

kiln_status launch_json(const char *quoted, uintptr_t shift, kiln_stream stream) {
    kiln_workload *shapes;
    kiln_tensor tensors[32];
    kiln_arg args[COUNT_OF(tensors)];
    size_t count;
    assert_ok(kiln_workload_parse(rig.op, json(quoted), &shapes));
    const kiln_arg *given = kiln_workload_args(shapes, &count);
    for (size_t i = 0; i < count; i++) {
        args[i] = given[i];
        if (!given[i].tensor) continue;
        tensors[i] = *given[i].tensor;
        tensors[i].data = (void *)((i + 1) * A_ADDRESS + (uintptr_t)tensors[i].data + shift);
        args[i].tensor = &tensors[i];
    }
    const kiln_status status = kiln_launch(rig.op, args, count, stream);
    kiln_workload_free(shapes);
    return status;
}
