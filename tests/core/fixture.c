#include "fixture.h"

#include "base/file.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 120 };

static pid_t fork_with_alarm(void) {
    fflush(NULL);
    const pid_t child = fork();
    if (child == 0) alarm(PATIENCE_SECONDS);
    return child;
}

static bool succeeds(pid_t child) {
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child) return false;
    if (WIFSIGNALED(status))
        print_error("the process ended with: %s\n", strsignal(WTERMSIG(status)));
    return status == 0;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

static bool passes_alone(const struct CMUnitTest *test) {
    const char *temporary = getenv("TMPDIR");
    char folder[4096];
    snprintf(folder, sizeof folder, "%s/kiln-core-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(folder)) return false;
    const pid_t child = fork_with_alarm();
    if (child == 0)
        exit(chdir(folder) != 0 || _cmocka_run_group_tests(test->name, test, 1, NULL, NULL) != 0);
    const bool passed = succeeds(child);
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0 && passed;
}

int run_isolated(struct CMUnitTest *tests, size_t count, CMFixtureFunction setup,
                 CMFixtureFunction teardown) {
    int status = EXIT_SUCCESS;
    for (size_t i = 0; i < count; i++) {
        tests[i].setup_func = setup;
        tests[i].teardown_func = teardown;
        if (passes_alone(&tests[i])) continue;
        print_error("failed: %s\n", tests[i].name);
        status = EXIT_FAILURE;
    }
    return status;
}

/* An assertion that fails in the child returns to passes_alone, which exits with 1. */
pid_t start_child(void (*work)(void)) {
    const pid_t child = fork_with_alarm();
    if (child != 0) return child;
    work();
    fflush(NULL);
    _exit(EXIT_SUCCESS);
}

void finish_child(pid_t child) { assert_true(succeeds(child)); }

void save(const char *path, const void *bytes, size_t length) {
    unlink(path); /* renaming over a file makes some file systems wait for the disk */
    assert_ok(file_replace(path, &(file_piece){bytes, length}, 1));
}

void save_json(const char *path, const char *quoted) { save(path, json(quoted), strlen(quoted)); }

text load(const char *path) {
    text content = {0};
    assert_ok(file_read(path, SIZE_MAX, &content));
    return content;
}

text typical_source(kiln_op *op) {
    kiln_workload *typical;
    kiln_plan *steps;
    kiln_step_info step = {.size = sizeof step};
    size_t count;
    assert_ok(kiln_op_workload(op, 0, KILN_NO_DTYPE, &typical));
    const kiln_arg *args = kiln_workload_args(typical, &count);
    assert_ok(kiln_plan_create(op, args, count, &steps));
    assert_ok(kiln_plan_step(steps, 0, &step));
    text source = {0};
    text_add(&source, step.source);
    kiln_plan_free(steps);
    kiln_workload_free(typical);
    return source;
}

int64_t draw(int64_t lowest, int64_t highest) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return lowest + (int64_t)((state >> 24) % (uint64_t)(highest - lowest + 1));
}
