#include "fixture.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FIXTURE "fixture.bin"

static text scratch;

int enter_scratch(void **state) {
    (void)state;
    const char *temporary = getenv("TMPDIR");
    text_format(&scratch, "%s/kiln-files-XXXXXX", temporary ? temporary : "/tmp");
    return mkdtemp(scratch.data) ? chdir(scratch.data) : -1;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

int leave_scratch(void **state) {
    (void)state;
    const int result = nftw(scratch.data, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    text_free(&scratch);
    return result;
}

void save(const char *path, const void *bytes, size_t length) {
    unlink(path); /* renaming over a file makes some file systems wait for the disk */
    assert_int_equal(file_replace(path, &(file_piece){bytes, length}, 1), KILN_OK);
}

text load(const char *path) {
    text content = {0};
    assert_int_equal(file_read(path, SIZE_MAX, &content), KILN_OK);
    return content;
}

text npy_bytes(int version, const char *header, const void *data, size_t length) {
    text content = {0};
    const uint32_t header_length = (uint32_t)strlen(header);
    text_add(&content, "\x93NUMPY");
    text_add_bytes(&content, (char[]){(char)version, 0}, 2);
    text_add_bytes(&content, &header_length, version == 1 ? 2 : 4);
    text_add(&content, header);
    text_add_bytes(&content, data, length);
    return content;
}

text safetensors_bytes(const char *header, const void *data, size_t length) {
    text content = {0};
    const uint64_t header_length = strlen(header);
    text_add_bytes(&content, &header_length, sizeof header_length);
    text_add(&content, header);
    text_add_bytes(&content, data, length);
    return content;
}

kiln_file *open_bytes(text content) {
    save(FIXTURE, content.data, content.length);
    text_free(&content);
    kiln_file *file = NULL;
    if (kiln_file_open(FIXTURE, &file) != KILN_OK) fail_msg("%s", kiln_last_error());
    return file;
}

void assert_refused(text content, const char *cause) {
    save(FIXTURE, content.data, content.length);
    text_free(&content);
    kiln_file *file = NULL;
    if (kiln_file_open(FIXTURE, &file) != KILN_ERROR_FILE) fail_msg("not refused: %s", cause);
    assert_null(file);
    assert_message_has(FIXTURE);
    assert_message_has(cause);
}

/* Touches every element, for a sanitizer or the end of the mapping to object to. */
static void read_everything(kiln_file *file) {
    for (size_t i = 0; kiln_file_tensor_name(file, i); i++) {
        kiln_tensor tensor;
        if (kiln_file_tensor(file, kiln_file_tensor_name(file, i), &tensor) != KILN_OK) continue;
        text copy = {0};
        text_add_bytes(&copy, tensor.data, kiln_tensor_bytes(&tensor));
        assert_in_range(copy.length, 0, 1024);
        text_free(&copy);
    }
}

void assert_damage_is_safe(text content) {
    kiln_file *file;
    for (size_t length = 0; length < content.length; length++) {
        save(FIXTURE, content.data, length);
        assert_int_equal(kiln_file_open(FIXTURE, &file), KILN_ERROR_FILE);
        assert_message_has(length ? "truncated" : "empty");
    }
    static const char replacements[] = "\0\xff"
                                       "9\"'[,-";
    for (size_t at = 0; at < content.length; at++) {
        const char original = content.data[at];
        for (size_t i = 0; i < sizeof replacements - 1; i++) {
            content.data[at] = replacements[i];
            save(FIXTURE, content.data, content.length);
            file = NULL;
            const kiln_status status = kiln_file_open(FIXTURE, &file);
            if (status != KILN_OK) assert_int_equal(status, KILN_ERROR_FILE);
            read_everything(file);
            kiln_file_close(file);
        }
        content.data[at] = original;
    }
    text_free(&content);
}

void assert_message_has(const char *part) {
    if (!strstr(kiln_last_error(), part)) fail_msg("no \"%s\" in: %s", part, kiln_last_error());
}

void assert_tensor(const kiln_tensor *tensor, kiln_dtype dtype, const char *shape,
                   const double *values) {
    assert_int_equal(tensor->dtype, dtype);
    assert_string_equal(tensor_shape_text(tensor).text, shape);
    assert_true(kiln_tensor_count(tensor) == 0 || tensor_is_contiguous(tensor));
    assert_int_equal((uintptr_t)tensor->data % kiln_dtype_size(dtype), 0);
    for (int64_t i = 0; i < kiln_tensor_count(tensor); i++) {
        const double got = element_load(dtype, (char *)tensor->data + i * dtype_size(dtype));
        if (got != values[i]) fail_msg("element %d is %g, not %g", (int)i, got, values[i]);
    }
}
