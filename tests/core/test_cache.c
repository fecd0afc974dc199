/* The disk cache, under the real load and launch code. */
#include "rig.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void a_cache_hit_never_loads_nvrtc(void **state) {
    (void)state;
    launch_elsewhere();
    rig_open();
    assert_ok(launch_add(1000, NULL));
    assert_int_equal(rig_counts().cache_hits, 1);
    assert_int_equal(gpu->cubins_loaded, 1);
    assert_false(nvrtc_is_loaded());

    assert_ok(launch_unusual());
    assert_int_equal(rig_counts().compiles, 1);
    assert_true(nvrtc_is_loaded());
}

static int gate[2];

static void race(void) {
    rig_open();
    char byte;
    close(gate[1]);
    assert_int_equal(read(gate[0], &byte, 1), 0);
    assert_ok(launch_add(1000, NULL));
    assert_ok(launch_unusual());
    assert_int_equal(gpu->launches, 2);
    assert_int_equal(rig_counts().cache_damaged, 0);
    assert_int_equal(rig.warnings, 0);
}

static void eight_processes_share_one_empty_cache(void **state) {
    (void)state;
    setenv("KILN_CACHE_DIR", "not/made/yet", 1);
    pid_t racers[8];
    assert_int_equal(pipe(gate), 0);
    for (size_t i = 0; i < COUNT_OF(racers); i++) racers[i] = start_child(race);
    close(gate[1]);
    for (size_t i = 0; i < COUNT_OF(racers); i++) finish_child(racers[i]);

    assert_int_equal(count_files("not/made/yet", NULL), 2);
    use_no_nvrtc();
    rig_open();
    assert_ok(launch_add(1000, NULL));
    assert_ok(launch_unusual());
    assert_int_equal(rig_counts().cache_hits, 2);
}

static void fill_the_cache(void) {
    rig_open_with((kiln_options){0}, "add", NULL);
    char byte;
    close(gate[1]);
    assert_int_equal(read(gate[0], &byte, 1), 0);
    assert_ok(launch_unusual());
    assert_ok(kiln_precompile(rig.op, NULL, NULL));
    assert_int_equal(rig_counts().cache_damaged + (uint64_t)rig.warnings, 0);
}

static void count_state(void *counts, const kiln_cache_entry *entry) {
    ((int *)counts)[entry->state]++;
}

/* The fake's entries have no cubin, so each process writes every one of them again. */
static void sixteen_processes_leave_no_bad_entry_though_half_die_while_writing(void **state) {
    (void)state;
    use_fake_nvrtc();
    pid_t racers[16];
    assert_int_equal(pipe(gate), 0);
    for (int i = 0; i < (int)COUNT_OF(racers); i++) {
        spy.fatal_write = i % 2 * (1 + 3 * (i / 2));
        racers[i] = start_child(fill_the_cache);
    }
    spy.fatal_write = 0;
    close(gate[1]);
    for (size_t i = 0; i < COUNT_OF(racers); i += 2) {
        int status;
        finish_child(racers[i]);
        assert_int_equal(waitpid(racers[i + 1], &status, 0), racers[i + 1]);
        assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    }

    int counts[KILN_ENTRY_UNCHECKED + 1] = {0};
    kiln_precompile_result result = {.size = sizeof result};
    assert_ok(kiln_cache_visit("cache", count_state, counts));
    assert_int_equal(counts[KILN_ENTRY_UNFINISHED], 8);
    assert_int_equal(counts[KILN_ENTRY_WHOLE], count_files("cache", NULL) - 8);
    use_no_nvrtc();
    rig_open_with((kiln_options){.strict = 1}, "add", NULL);
    assert_ok(launch_unusual());
    assert_ok(kiln_precompile(rig.op, NULL, &result));
    assert_int_equal(result.kernels + 1, counts[KILN_ENTRY_WHOLE]);
}

static void a_kernel_runs_though_its_file_cannot_be_seen_yet(void **state) {
    (void)state;
    spy.renames_vanish = true;
    rig_open();
    assert_ok(launch_add(1000, NULL));
    assert_int_equal(count_files("cache", NULL), 0);
    assert_int_equal(gpu->launches, 1);
    assert_int_equal(rig_counts().compiles, 1);
    assert_int_equal(rig.warnings, 0);
}

static void assert_replaced(const char *path, const char *bytes, size_t length) {
    save(path, bytes, length);
    rig_open();
    assert_ok(launch_add(1000, NULL));
    assert_int_equal(rig_counts().cache_damaged, 1);
    assert_int_equal(rig_counts().compiles, 1);
    assert_int_equal(rig.warnings, 0);
    rig_open();
    assert_ok(launch_add(1000, NULL));
    assert_int_equal(rig_counts().cache_hits, 1);
}

static void a_damaged_entry_is_compiled_again_and_replaced(void **state) {
    (void)state;
    enum { HEADER = 64 };
    use_fake_nvrtc();
    launch_elsewhere();
    text path = {0};
    assert_int_equal(count_files("cache", &path), 1);
    text entry = load(path.data);
    const size_t lengths[] = {
        0, HEADER - 1, HEADER, entry.length / 2, entry.length - 1, entry.length + 1};
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        assert_replaced(path.data, entry.data, lengths[i]);
    for (size_t at = 0; at < entry.length; at += at < HEADER ? 1 : entry.length / 16) {
        entry.data[at] ^= 1;
        assert_replaced(path.data, entry.data, entry.length);
        entry.data[at] ^= 1;
    }
    text_free(&entry);
    text_free(&path);
}

static void an_entry_under_another_kernels_name_is_not_loaded(void **state) {
    (void)state;
    use_fake_nvrtc();
    text own = {0}, other = {0};
    rig_open_with((kiln_options){.cache_dir = "other"}, "sub", NULL);
    assert_ok(launch_add(1000, NULL));
    rig_open();
    assert_ok(launch_add(1000, NULL));
    assert_int_equal(count_files("cache", &own) + count_files("other", &other), 2);
    text entry = load(other.data);
    assert_replaced(own.data, entry.data, entry.length);
    text_free(&entry);
    text_free(&other);
    text_free(&own);
}

/* None of these rests on permissions, which do not bind root. */
static void an_unusable_folder_costs_one_warning(void **state) {
    (void)state;
    static const struct {
        const char *folder;
        bool full;
        const char *reason;
    } cases[] = {
        {"file/cache", false, "Not a directory"}, {"file", false, "Not a directory"},
        {"dangling", false, "No such file"},      {"loop", false, "symbolic links"},
        {"full", true, "No space left"},
    };
    use_fake_nvrtc();
    save("file", "", 0);
    assert_int_equal(symlink("absent/folder", "dangling") | symlink("loop", "loop"), 0);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        spy.disk_is_full = cases[i].full;
        rig_open_with((kiln_options){.cache_dir = cases[i].folder}, "add", F32_ONLY);
        assert_ok(launch_add(1000, NULL));
        assert_ok(launch_unusual());
        assert_ok(launch_add(1000, NULL));
        assert_int_equal(rig_counts().compiles, 2);
        assert_int_equal(rig.warnings, 1);
        assert_contains(rig.warning, cases[i].folder);
        assert_contains(rig.warning, cases[i].reason);
        assert_refused(kiln_precompile(rig.op, NULL, NULL), KILN_ERROR_FILE, cases[i].reason);
        assert_int_equal(count_files(cases[i].folder, NULL), 0);
    }
}

static void set_or_unset(const char *name, const char *value) {
    assert_int_equal(value ? setenv(name, value, 1) : unsetenv(name), 0);
}

static void the_folder_is_the_first_that_is_named(void **state) {
    (void)state;
    static const struct {
        const char *option, *variable, *xdg, *home, *folder;
    } cases[] = {
        {"/option", "/variable", "/xdg", "/home", "/option"},
        {"", "/variable", "/xdg", "/home", NULL},
        {NULL, "/variable", "/xdg", "/home", "/variable"},
        {NULL, "", "/xdg", "/home", "/xdg/kiln"},
        {NULL, NULL, "relative", "/home", "/home/.cache/kiln"},
        {NULL, NULL, NULL, "/home", "/home/.cache/kiln"},
        {NULL, NULL, NULL, NULL, NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        set_or_unset("KILN_CACHE_DIR", cases[i].variable);
        set_or_unset("XDG_CACHE_HOME", cases[i].xdg);
        set_or_unset("HOME", cases[i].home);
        rig_open_with((kiln_options){.cache_dir = cases[i].option}, "add", NULL);
        if (cases[i].folder)
            assert_string_equal(rig_counts().cache_dir, cases[i].folder);
        else
            assert_null(rig_counts().cache_dir);
    }
    use_fake_nvrtc();
    assert_ok(launch_add(1000, NULL));
    assert_refused(kiln_precompile(rig.op, NULL, NULL), KILN_ERROR_FILE, "no cache folder");
}

static void the_folder_is_private_and_survives_a_change_of_directory(void **state) {
    (void)state;
    use_fake_nvrtc();
    umask(0);
    rig_open();
    assert_int_equal(mkdir("below", 0700) | chdir("below"), 0);
    assert_ok(launch_add(1000, NULL));
    struct stat facts;
    assert_int_equal(stat("../cache", &facts), 0);
    assert_int_equal(facts.st_mode & 0777, 0700);
}

static void read_only_caches_are_searched_and_never_written(void **state) {
    (void)state;
    use_fake_nvrtc();
    launch_elsewhere();
    setenv("KILN_CACHE_PATH", ":absent::cache:", 1);
    rig_open_with((kiln_options){.cache_dir = "own"}, "add", F32_ONLY);
    assert_ok(launch_add(1000, NULL));
    assert_int_equal(rig_counts().cache_hits, 1);
    assert_ok(launch_unusual());
    assert_int_equal(count_files("cache", NULL), 1);
    assert_int_equal(count_files("own", NULL), 1);
    assert_int_equal(rig.warnings, 0);
}

static void growing_lengths_compile_a_handful_of_kernels(void **state) {
    (void)state;
    rig_open();
    for (int64_t length = 1; length <= 4096; length++) assert_ok(launch_add(length, NULL));
    assert_in_range(rig_counts().compiles, 1, 4);
    for (int64_t length = 1; length <= 4096; length++) {
        add_call call = contiguous_call(2, (int64_t[]){length, 768});
        call.b.strides[0] = 0;
        assert_ok(launch_call(rig.op, &call, NULL));
    }
    assert_in_range(rig_counts().compiles, 1, 6);
    assert_int_equal(gpu->launches, 2 * 4096);
}

static void growing_sequences_compile_few_kernels_in_every_family(void **state) {
    (void)state;
    static const struct {
        const char *spec, *shapes; /* # stands for the length */
        uint64_t most;
    } cases[] = {
        {"embedding", "'ids': [#], 'table': [50257, 768]", 2},
        {"sum", "'x': [8, #]", 6},
        {"softmax", "'x': [8, #]", 9},
        {"rms_norm", "'x': [#, 4096], 'weight': [4096]", 4},
        {"linear", "'x': [#, 4096], 'weight': [4096, 4096]", 40},
        {"attention", "'q': [1, 32, #, 128], 'k': [1, 8, #, 128], 'v': [1, 8, #, 128]", 5},
        {"attention", "'q': [1, 32, 1, 128], 'k': [1, 8, #, 128], 'v': [1, 8, #, 128]", 5},
    };
    use_fake_nvrtc();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        rig_open_with((kiln_options){.cache_dir = ""}, cases[i].spec, NULL);
        for (int length = 1; length <= 4096; length++) {
            text call = {0};
            text_add(&call, "{'dtype': 'bf16', 'shapes': {");
            for (const char *at = cases[i].shapes; *at; at++)
                text_format(&call, *at == '#' ? "%d" : "%c", *at == '#' ? length : *at);
            text_add(&call, "}}");
            assert_ok(prepare_json(call.data));
            text_free(&call);
        }
        assert_in_range(rig_counts().compiles, 1, cases[i].most);
    }
}

static void ops_with_one_source_share_one_module(void **state) {
    (void)state;
    rig_open_with((kiln_options){.cache_dir = ""}, "add", F32_ONLY);
    assert_ok(launch_add(1000, NULL));
    kiln_op_free(rig.op);
    rig.op = load_op(rig.context, "add", "{'name': 'other', 'description': 'the same sum'}");
    assert_ok(launch_add(1000, NULL));
    assert_int_equal(rig_counts().compiles, 1);
    assert_int_equal(gpu->cubins_loaded, 1);
}

/* A loop of links stands in for a folder that only its builder may enter. */
static void a_shipped_cache_that_cannot_be_read_costs_one_warning(void **state) {
    (void)state;
    use_fake_nvrtc();
    assert_int_equal(symlink("shipped", "shipped"), 0);
    setenv("KILN_CACHE_PATH", "shipped", 1);
    rig_open();
    assert_ok(launch_add(1000, NULL));
    assert_ok(launch_unusual());
    assert_int_equal(rig.warnings, 1);
    assert_contains(rig.warning, "cannot read ");
    assert_contains(rig.warning, "/shipped/");
}

int main(void) {
    struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cache_hit_never_loads_nvrtc),
        cmocka_unit_test(eight_processes_share_one_empty_cache),
        cmocka_unit_test(sixteen_processes_leave_no_bad_entry_though_half_die_while_writing),
        cmocka_unit_test(a_kernel_runs_though_its_file_cannot_be_seen_yet),
        cmocka_unit_test(a_damaged_entry_is_compiled_again_and_replaced),
        cmocka_unit_test(an_entry_under_another_kernels_name_is_not_loaded),
        cmocka_unit_test(an_unusable_folder_costs_one_warning),
        cmocka_unit_test(the_folder_is_the_first_that_is_named),
        cmocka_unit_test(the_folder_is_private_and_survives_a_change_of_directory),
        cmocka_unit_test(read_only_caches_are_searched_and_never_written),
        cmocka_unit_test(growing_lengths_compile_a_handful_of_kernels),
        cmocka_unit_test(growing_sequences_compile_few_kernels_in_every_family),
        cmocka_unit_test(ops_with_one_source_share_one_module),
        cmocka_unit_test(a_shipped_cache_that_cannot_be_read_costs_one_warning),
    };
    return run_on_fake_driver(tests, COUNT_OF(tests));
}
