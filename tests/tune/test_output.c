/* What a search writes, and what launches then make of it. */
#include "base/file.h"
#include "emulator.h"
#include "rig.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORKLOAD "{'dtype': 'f32', 'shapes': {'a': [4096], 'b': [4096]}}"
#define WINNER "{'kernel': 'stream', 'size': 512, 'threads': 256}"
/* The entry for SMALL_ADD, with these before its first member, its others and its end. */
#define ENTRY(first, next, end)                                                                    \
    "{" first "'arch': 'sm_90'," next "'gpu': 'Scripted GPU'," next "'workload': " WORKLOAD        \
    "," next "'tile': " WINNER "," next "'microseconds': 8" end "}"
#define LINE_ENTRY ENTRY("", " ", "")
#define OLD_ENTRY(place) "{" place ", 'workload': " SMALL_ADD ", 'tile': {'size': 2048}}"
#define START "{'kiln': 1, 'extends': 'add'"

static void put_file(const char *path, const char *content) {
    assert_ok(file_replace(path, &(file_piece){json(content), strlen(content)}, 1));
}

static const char *content_of(const char *path) {
    static char kept[8192];
    text content = {0};
    assert_ok(file_read(path, 1 << 20, &content));
    snprintf(kept, sizeof kept, "%s", text_string(&content));
    text_free(&content);
    return kept;
}

static kiln_status tune_into(const char *spec, const char *output) {
    scripted.script = "'size': 512=8;";
    rig.options.output = output;
    return tune(spec, "{'tune': {'size': [512]}}", SMALL_ADD);
}

static void all_but_the_entry_stays_as_typed(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {START "}", START ", 'tuned': [" LINE_ENTRY "]}"},
        {"\xef\xbb\xbf{\r\n\t'kiln' : 1.0 ,\r\n\t'extends':'add'  \r\n}\r\n\r\n",
         "\xef\xbb\xbf{\r\n\t'kiln' : 1.0 ,\r\n\t'extends':'add',\r\n\t'tuned': [\r\n\t\t" ENTRY(
             "\r\n\t\t\t", "\r\n\t\t\t", "\r\n\t\t") "\r\n\t]  \r\n}\r\n\r\n"},
        {"{ 'kiln': 1,\n   'tuned': [ ],\n   'extends': 'add', 'name': 'caf\\u00e9 ]}' }",
         "{ 'kiln': 1,\n   'tuned': [\n      " ENTRY(
             "\n         ", "\n         ",
             "\n      ") "\n   ],\n   'extends': 'add', 'name': 'caf\\u00e9 ]}' }"},
        {START ", 'tuned': null}", START ", 'tuned': [" LINE_ENTRY "]}"},
        /* Other architectures' and GPUs' entries stay. */
        {START ", 'tuned': [" OLD_ENTRY("'arch': 'sm_80'") "," OLD_ENTRY(
             "'arch': 'sm_90', 'gpu': 'B'") " ]}",
         START ", 'tuned': [" OLD_ENTRY("'arch': 'sm_80'") "," OLD_ENTRY(
             "'arch': 'sm_90', 'gpu': 'B'") ", " LINE_ENTRY " ]}"},
        /* This one's is replaced. */
        {START ", 'tuned': [ " OLD_ENTRY("'gpu': 'Scripted GPU', 'arch': 'sm_90'") " ," OLD_ENTRY(
             "'arch': 'sm_80'") "]}",
         START ", 'tuned': [ " LINE_ENTRY " ," OLD_ENTRY("'arch': 'sm_80'") "]}"},
        /* One for any GPU would otherwise hide it. */
        {START ",\n 'tuned': [\n  " OLD_ENTRY("'arch': 'sm_90'") "\n ]}",
         START ",\n 'tuned': [\n  " ENTRY("\n   ", "\n   ",
                                          "\n  ") ",\n  " OLD_ENTRY("'arch': 'sm_90'") "\n ]}"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put_file("op.json", cases[i][0]);
        assert_ok(tune_into("op.json", "op.json"));
        assert_true(rig.result.saved);
        assert_string_equal(content_of("op.json"), json(cases[i][1]));
        assert_string_equal(choice_for("op.json", SMALL_ADD), json("tuned " WINNER));
    }
}

static void a_builtin_gets_a_spec_that_extends_it(void **state) {
    (void)state;
    static const char wanted[] = "{\n  'kiln': 1,\n  'extends': 'add',\n  'tuned': [\n    " ENTRY(
        "\n      ", "\n      ", "\n    ") "\n  ]\n}\n";
    assert_ok(tune_into("add", "mine.json"));
    assert_string_equal(content_of("mine.json"), json(wanted));

    /* The same winner at another time is no reason for a diff. */
    scripted.script = "'size': 512=7;";
    assert_ok(tune("add", FOUR_SIZES, SMALL_ADD));
    assert_string_equal(rig.result.default_origin, "tuned");
    assert_false(rig.result.saved);
    assert_string_equal(content_of("mine.json"), json(wanted));
}

static void a_new_file_finds_its_base_from_its_own_folder(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"ops/op.json", "ops/mine.json", "'op.json'"},
        {"ops/op.json", "mine.json", "'ops/op.json'"},
        {"ops/op.json", "ops2/mine.json", "'../ops/op.json'"},
        {"ops2/op.json", "ops/other.json", "'../ops2/op.json'"},
        {"./sub", "beside.json", "'./sub'"},
    };
    assert_true(mkdir("ops", 0700) == 0 && mkdir("ops2", 0700) == 0);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put_file(cases[i][0], START "}");
        for (int again = 0; again < 2; again++) assert_ok(tune_into(cases[i][0], cases[i][1]));
        assert_contains(content_of(cases[i][1]), json(cases[i][2]));
        assert_string_equal(content_of(cases[i][0]), json(START "}"));
        assert_string_equal(choice_for(cases[i][1], SMALL_ADD), json("tuned " WINNER));
    }
}

static void a_link_and_a_mode_are_kept(void **state) {
    (void)state;
    struct stat facts;
    put_file("real.json", START "}");
    assert_true(chmod("real.json", 0640) == 0 && symlink("real.json", "link.json") == 0);
    assert_ok(tune_into("link.json", "link.json"));
    assert_true(lstat("link.json", &facts) == 0 && S_ISLNK(facts.st_mode));
    assert_true(stat("real.json", &facts) == 0 && (facts.st_mode & 0777) == 0640);
    assert_contains(content_of("real.json"), json(WINNER));
}

static void overrides_that_change_the_op_go_with_the_winners(void **state) {
    (void)state;
    static const char call[] = "{'shapes': {'x': [64, 32]}}";
    rig.options.output = "mine.json";
    for (int again = 0; again < 2; again++)
        assert_ok(tune("sum", "{'axes': [0], 'tune': {'threads': [64]}}", call));
    assert_contains(content_of("mine.json"), json("'extends': 'sum',\n  'axes': [0],\n  'tuned'"));
    assert_refused(tune("sum", "{'axes': [1]}", call), KILN_ERROR_ARGUMENT,
                   "the override of \"axes\"");
}

static void an_override_may_not_undo_a_pin(void **state) {
    (void)state;
    static const char call[] = "{'shapes': {'x': [4096]}}";
    static const char *const outputs[] = {"pinned.json", "new.json"};
    const char *content = json("{'kiln': 1, 'extends': 'abs', 'tile': {'threads': 64}}");
    assert_ok(file_replace("pinned.json", &(file_piece){content, strlen(content)}, 1));
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        rig.options.output = outputs[i];
        assert_refused(tune("pinned.json", "{'tile': {'threads': 128}}", call), KILN_ERROR_ARGUMENT,
                       "undoes a value");
        assert_refused(tune("pinned.json", "{'tile': null}", call), KILN_ERROR_ARGUMENT,
                       "undoes a value");
        assert_ok(tune("pinned.json", "{'tile': {'size': 512}}", call));
    }
}

static void an_entry_describes_the_whole_call(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"add", "{'dtype': 'f16', 'shapes': {'a': [8, 6], 'b': []}, 'strides': {'a': [1, 8]}, "
                "'offsets': {'b': 3}}"},
        {"add", "{'dtype': 'f32', 'shapes': {'a': [6], 'b': [6], 'out': [4, 6]}}"},
        {"embedding",
         "{'dtype': 'bf16', 'shapes': {'ids': [3], 'table': [9, 8]}, 'dtypes': {'ids': 'i32'}}"},
        {"softmax",
         "{'dtype': 'f32', 'shapes': {'x': [2, 8], 'lse': [2]}, 'scalars': {'scale': 0.5}}"},
        {"clamp", "{'dtype': 'f32', 'shapes': {'x': [8]}, 'scalars': {'min': '-inf', 'max': 3}}"},
    };
    rig.options.output = "mine.json";
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(tune(cases[i][0], "{'tune': {'threads': [64]}}", cases[i][1]));
        assert_contains(content_of("mine.json"), json(cases[i][1]));
        assert_contains(choice_for("mine.json", cases[i][1]), "tuned");
        assert_int_equal(unlink("mine.json"), 0);
    }
}

static void an_output_that_will_not_do_is_refused_before_the_search(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{'kiln': 1, 'extends': 'sub'}", "neither add nor a spec that extends it"},
        {"[1]", "neither add"},
        {"my notes", "other.json:1:1"},
        {START ", 'tuned': {}}", "other.json:1:"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put_file("other.json", cases[i][0]);
        assert_int_not_equal(tune_into("add", "other.json"), KILN_OK);
        assert_contains(kiln_last_error(), cases[i][1]);
        assert_string_equal(content_of("other.json"), json(cases[i][0]));
    }
    assert_refused(tune_into("add", "absent/mine.json"), KILN_ERROR_FILE, "No such file");
    assert_refused(tune_into("add", "."), KILN_ERROR_FILE, "not a regular file");
    assert_refused(tune_into(START "}", "mine.json"), KILN_ERROR_ARGUMENT, "parsed from memory");
    assert_int_equal(scripted.launches, 0);
}

/* The limit on a file's size ends the process when it has written so many bytes. */
static void a_tuner_killed_mid_write_leaves_a_whole_spec(void **state) {
    (void)state;
    put_file("op.json", START "}");
    for (rlim_t bytes = 1; bytes < 200; bytes += 66) {
        const pid_t child = fork();
        if (child == 0) {
            setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
            setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, bytes});
            signal(SIGXFSZ, SIG_DFL);
            _exit((int)tune_into("op.json", "op.json"));
        }
        int ending;
        assert_int_equal(waitpid(child, &ending, 0), child);
        assert_true(WIFSIGNALED(ending) && WTERMSIG(ending) == SIGXFSZ);
        assert_string_equal(content_of("op.json"), json(START "}"));
    }
}

static const char *add_of(int length) {
    static char call[128];
    snprintf(call, sizeof call, "{'shapes': {'a': [%d], 'b': [%d]}}", length, length);
    return call;
}

static void the_nearest_workload_is_chosen(void **state) {
    (void)state;
    rig.options.output = "mine.json";
    scripted.script = "'size': 512=8;";
    assert_ok(tune("add", FOUR_SIZES, add_of(4000)));
    /* The planner's own choice gets an entry too, or its neighbour's would serve it. */
    scripted.script = "'size': 1024=8;";
    assert_ok(tune("add", FOUR_SIZES, add_of(6000)));
    assert_contains(rig.result.default_tile, json("'size': 512"));
    assert_contains(choice_for("mine.json", add_of(2000)), json("tuned " WINNER));
    assert_contains(choice_for("mine.json", add_of(4800)), json("tuned " WINNER));
    assert_contains(choice_for("mine.json", add_of(5000)),
                    json("tuned {'kernel': 'stream', 'size': 1024"));
    assert_contains(choice_for("mine.json", add_of(12001)), "planner");
}

static void an_invalid_entry_is_passed_over_and_replaced(void **state) {
    (void)state;
    static const char *const tiles[] = {"{'threads': 4096}", "{'kernel': 'transpose'}"};
    for (size_t i = 0; i < COUNT_OF(tiles); i++) {
        char content[512];
        snprintf(content, sizeof content,
                 START ", 'tuned': [{'arch': 'sm_90', 'gpu': 'Scripted GPU', 'workload': " SMALL_ADD
                       ", 'tile': %s}]}",
                 tiles[i]);
        put_file("op.json", content);
        assert_contains(choice_for("op.json", SMALL_ADD), "planner");
        assert_ok(tune_into("op.json", "op.json"));
        assert_string_equal(rig.result.default_origin, "planner");
        assert_string_equal(content_of("op.json"), json(START ", 'tuned': [" LINE_ENTRY "]}"));
    }
}

static double deep_splits_win(const tile *chosen) { return chosen->values[5] == 8 ? 500 : 900; }

static void a_winner_at_a_long_k_is_right_or_passed_over_at_a_short_one(void **state) {
    (void)state;
    static const char short_k[] = "{'dtype': 'bf16', 'shapes': {'a': [40, 48], 'b': [48, 64]}}";
    scripted.landscape = deep_splits_win;
    rig.options.output = "mine.json";
    assert_ok(tune(
        "matmul", "{'tune': {'k': [128], 'split_k': [8]}}",
        "{'dtype': 'bf16', 'shapes': {'a': [40, 4096], 'b': [4096, 64]}, 'values': {'a': 0}}"));
    assert_contains(rig.result.winner_tile, json("'split_k': 8"));
    assert_contains(choice_for("mine.json", short_k), "planner");

    /* An entry that does meet k = 48, as a hand's edit may make it. */
    char fields[1024];
    snprintf(fields, sizeof fields, "{'tuned': [{'arch': 'sm_90', 'workload': %s, 'tile': %s}]}",
             short_k, rig.result.winner_tile);
    kiln_context *emulated;
    kiln_workload *shapes;
    assert_ok(emulator_open(90, NULL, &emulated));
    kiln_op *op = load_op(emulated, "matmul", fields);
    assert_ok(kiln_workload_parse(op, json(short_k), &shapes));
    assert_ok(kiln_verify(
        op, &(kiln_verify_options){.size = sizeof(kiln_verify_options), .workload = shapes}, NULL));
    kiln_workload_free(shapes);
    kiln_op_free(op);
    kiln_close(emulated);
}

int main(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        RIG_TEST(all_but_the_entry_stays_as_typed),
        RIG_TEST(a_builtin_gets_a_spec_that_extends_it),
        RIG_TEST(a_new_file_finds_its_base_from_its_own_folder),
        RIG_TEST(a_link_and_a_mode_are_kept),
        RIG_TEST(overrides_that_change_the_op_go_with_the_winners),
        RIG_TEST(an_override_may_not_undo_a_pin),
        RIG_TEST(an_entry_describes_the_whole_call),
        RIG_TEST(an_output_that_will_not_do_is_refused_before_the_search),
        RIG_TEST(a_tuner_killed_mid_write_leaves_a_whole_spec),
        RIG_TEST(the_nearest_workload_is_chosen),
        RIG_TEST(an_invalid_entry_is_passed_over_and_replaced),
        RIG_TEST(a_winner_at_a_long_k_is_right_or_passed_over_at_a_short_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
