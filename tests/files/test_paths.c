/* What a path may lead to, other than a plain tensor file. */
#include "fixture.h"

#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ONE_VALUE_BYTES = 128 + sizeof(double) };

static kiln_status write_value(const char *path, double value) {
    return kiln_write_npy(path, &(kiln_tensor){.data = &value, .dtype = KILN_F64});
}

static void assert_has_value(const char *path, double value) {
    kiln_file *file = NULL;
    kiln_tensor tensor;
    assert_int_equal(kiln_file_open(path, &file), KILN_OK);
    assert_int_equal(kiln_file_tensor(file, NULL, &tensor), KILN_OK);
    assert_tensor(&tensor, KILN_F64, "[]", &value);
    kiln_file_close(file);
}

static struct stat link_facts(const char *path) {
    struct stat facts;
    assert_int_equal(lstat(path, &facts), 0);
    return facts;
}

typedef struct descriptor_path {
    char text[32];
} descriptor_path;

static descriptor_path path_of(int descriptor) {
    descriptor_path path;
    snprintf(path.text, sizeof path.text, "/dev/fd/%d", descriptor);
    return path;
}

static void names_other_kinds_of_file(void **state) {
    (void)state;
    static const struct {
        const char *bytes;
        size_t length;
        const char *cause;
    } cases[] = {
        {BYTES("version https://git-lfs.github.com/spec/v1\noid sha256:00\n"), "git lfs pull"},
        {BYTES("PK\3\4\x2d\0\0\0\0\0\0\0"), ".npz"},
        {BYTES("\x80\x02\x8a\nl\xfc\x9c"), "pickle"},
        {BYTES("\x80\x04\x95\x10\0\0\0\0\0\0\0\x8c"), "pickle"},
        {BYTES("GGUF\3\0\0\0\1\0\0\0"), "GGUF"},
        {BYTES("<!DOCTYPE html>"), "web page"},
        {BYTES("1.0,2.0,3.0\n"), "not a .npy or safetensors file"},
        {BYTES("{\"a\":   {\"b\": 1}}"), "not a .npy or safetensors file"},
        {BYTES(""), "empty"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        text content = {0};
        text_add_bytes(&content, cases[i].bytes, cases[i].length);
        assert_refused(content, cases[i].cause);
    }
}

static void says_why_a_path_cannot_be_read(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"absent.npy", "cannot read absent.npy: No such file"},
        {".", "Is a directory"},
        {"/dev/zero", "not a .npy or safetensors file"}, /* which never ends */
    };
    kiln_file *file;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(kiln_file_open(cases[i][0], &file), KILN_ERROR_FILE);
        assert_message_has(cases[i][1]);
    }
    assert_int_equal(kiln_file_open(NULL, &file), KILN_ERROR_ARGUMENT);
}

static void writes_and_reads_a_pipe(void **state) {
    (void)state;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write_value(path_of(ends[1]).text, 7), KILN_OK);
    close(ends[1]);
    assert_has_value(path_of(ends[0]).text, 7);
    close(ends[0]);
}

static void a_named_pipe_stays_a_pipe(void **state) {
    (void)state;
    assert_int_equal(mkfifo("fifo", 0600), 0);
    const int reader = open("fifo", O_RDONLY | O_NONBLOCK);
    assert_int_equal(write_value("fifo", 1), KILN_OK);
    char bytes[256];
    assert_int_equal(read(reader, bytes, sizeof bytes), ONE_VALUE_BYTES);
    assert_true(S_ISFIFO(link_facts("fifo").st_mode));
    close(reader);
}

static void *read_a_byte_and_leave(void *descriptor) {
    char byte;
    const ssize_t got = read(*(int *)descriptor, &byte, 1);
    close(*(int *)descriptor);
    return got == 1 ? descriptor : NULL;
}

static void a_reader_that_leaves_is_an_error_not_a_signal(void **state) {
    (void)state;
    signal(SIGPIPE, SIG_DFL);
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pthread_t reader;
    assert_int_equal(pthread_create(&reader, NULL, read_a_byte_and_leave, &ends[0]), 0);
    const kiln_tensor large = {
        .data = &(double){1}, .dtype = KILN_F64, .rank = 1, .shape = {1 << 18}};
    assert_int_equal(kiln_write_npy(path_of(ends[1]).text, &large), KILN_ERROR_FILE);
    assert_message_has("Broken pipe");
    pthread_join(reader, NULL);
    close(ends[1]);
}

/* As with `-o out=/dev/stdout >> log`. */
static void an_open_file_is_added_to_not_replaced(void **state) {
    (void)state;
    save("log", BYTES("abc"));
    const int log = open("log", O_WRONLY | O_APPEND);
    assert_int_equal(symlink(path_of(log).text, "stdout"), 0);
    const ino_t before = link_facts("log").st_ino;
    assert_int_equal(write_value("stdout", 1), KILN_OK);
    assert_int_equal(link_facts("log").st_ino, before);
    assert_int_equal(link_facts("log").st_size, 3 + ONE_VALUE_BYTES);
    close(log);
}

static void links_are_followed_and_kept(void **state) {
    (void)state;
    assert_int_equal(mkdir("folder", 0700), 0);
    assert_int_equal(symlink("folder/second", "first"), 0);
    assert_int_equal(symlink("target", "folder/second"), 0);
    for (int round = 1; round <= 2; round++) { /* the target is absent, then there */
        assert_int_equal(write_value("first", round), KILN_OK);
        assert_has_value("folder/target", round);
        assert_true(S_ISLNK(link_facts("first").st_mode));
        assert_true(S_ISLNK(link_facts("folder/second").st_mode));
    }
}

static void an_open_file_keeps_its_values_when_replaced(void **state) {
    (void)state;
    kiln_file *file = NULL;
    kiln_tensor tensor;
    assert_int_equal(write_value("both.npy", 1), KILN_OK);
    assert_int_equal(kiln_file_open("both.npy", &file), KILN_OK);
    assert_int_equal(write_value("both.npy", 2), KILN_OK);
    assert_int_equal(kiln_file_tensor(file, NULL, &tensor), KILN_OK);
    assert_tensor(&tensor, KILN_F64, "[]", (double[]){1});
    assert_has_value("both.npy", 2);
    kiln_file_close(file);
}

static void a_write_that_fails_midway_leaves_the_old_file(void **state) {
    (void)state;
    assert_int_equal(write_value("kept.npy", 1), KILN_OK);
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ONE_VALUE_BYTES - 1, before.rlim_max});
    const kiln_status status = write_value("kept.npy", 2);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_int_equal(status, KILN_ERROR_FILE);
    assert_has_value("kept.npy", 1);
    glob_t left;
    assert_int_equal(glob(".kiln-*", 0, NULL, &left), GLOB_NOMATCH);
    globfree(&left);
}

static void says_why_a_path_cannot_be_written(void **state) {
    (void)state;
    assert_int_equal(symlink("loop", "loop"), 0);
    assert_int_equal(symlink("absent/x.npy", "astray"), 0);
    static const char *const cases[][2] = {
        {"absent/x.npy", "cannot write absent/x.npy: No such file"},
        {".", "Is a directory"},
        {"loop", "cannot write loop"},
        {"absent/", "cannot write absent/: No such file"},
        {"astray", "cannot write astray: No such file"},
        {"", "No such file"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(kiln_check_writable(cases[i][0]), KILN_ERROR_FILE);
        assert_message_has(cases[i][1]);
        assert_int_equal(write_value(cases[i][0], 1), KILN_ERROR_FILE);
        assert_message_has(cases[i][1]);
    }
    assert_int_equal(kiln_check_writable(NULL), KILN_ERROR_ARGUMENT);
}

static void bytes_are_written_as_they_are_and_a_check_makes_no_file(void **state) {
    (void)state;
    assert_int_equal(kiln_check_writable("bytes"), KILN_OK);
    assert_int_equal(kiln_write_bytes("bytes", NULL, 1), KILN_ERROR_ARGUMENT);
    assert_int_equal(access("bytes", F_OK), -1);
    assert_int_equal(kiln_write_bytes("bytes", BYTES("a\0b")), KILN_OK);
    text content = load("bytes");
    assert_int_equal(content.length, 3);
    assert_memory_equal(content.data, "a\0b", 3);
    text_free(&content);
    assert_int_equal(kiln_write_bytes("bytes", NULL, 0), KILN_OK);
    assert_int_equal(link_facts("bytes").st_size, 0);
}

static void a_read_only_file_is_not_replaced(void **state) {
    (void)state;
    if (geteuid() == 0) skip(); /* root may write any file */
    assert_int_equal(write_value("locked.npy", 1), KILN_OK);
    assert_int_equal(chmod("locked.npy", 0400), 0);
    assert_int_equal(kiln_check_writable("locked.npy"), KILN_ERROR_FILE);
    assert_int_equal(write_value("locked.npy", 2), KILN_ERROR_FILE);
    assert_has_value("locked.npy", 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_other_kinds_of_file),
        cmocka_unit_test(says_why_a_path_cannot_be_read),
        cmocka_unit_test(writes_and_reads_a_pipe),
        cmocka_unit_test(a_named_pipe_stays_a_pipe),
        cmocka_unit_test(a_reader_that_leaves_is_an_error_not_a_signal),
        cmocka_unit_test(an_open_file_is_added_to_not_replaced),
        cmocka_unit_test(links_are_followed_and_kept),
        cmocka_unit_test(an_open_file_keeps_its_values_when_replaced),
        cmocka_unit_test(a_write_that_fails_midway_leaves_the_old_file),
        cmocka_unit_test(says_why_a_path_cannot_be_written),
        cmocka_unit_test(bytes_are_written_as_they_are_and_a_check_makes_no_file),
        cmocka_unit_test(a_read_only_file_is_not_replaced),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
