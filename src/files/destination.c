#include "files/destination.h"

#include <kiln/files.h>

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Such as /proc/self/fd/1, where /dev/stdout leads. It stands for an open file, which may have no
 * name, and whose holder would not see one that was renamed over it. */
static bool is_descriptor_link(const struct stat *link) {
    struct stat own;
    return stat("/proc/self/fd", &own) == 0 && own.st_dev == link->st_dev;
}

/* Unlike realpath, this also follows a link to a file that is yet to be made. */
static kiln_status follow_links(const char *path, text *target, bool *replaceable) {
    enum { MOST_LINKS = 40 };
    text_add(target, path);
    for (int links = 0; links < MOST_LINKS; links++) {
        TRY(text_status(target));
        struct stat facts;
        *replaceable = lstat(target->data, &facts) != 0 || S_ISREG(facts.st_mode);
        if (*replaceable || !S_ISLNK(facts.st_mode) || is_descriptor_link(&facts)) return KILN_OK;
        char next[PATH_MAX];
        const ssize_t length = readlink(target->data, next, sizeof next);
        if (length <= 0) return file_failure("write", path);
        const char *slash = strrchr(target->data, '/');
        target->length = next[0] == '/' || !slash ? 0 : (size_t)(slash + 1 - target->data);
        text_add_bytes(target, next, (size_t)length);
    }
    errno = ELOOP;
    return file_failure("write", path);
}

static kiln_status append(const char *path, const file_piece *pieces, size_t count) {
    FILE *stream = fopen(path, "ae");
    if (!stream) return file_failure("write", path);
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < count && status == KILN_OK; i++)
        if (pieces[i].length && fwrite(pieces[i].bytes, pieces[i].length, 1, stream) != 1)
            status = file_failure("write", path);
    if (fclose(stream) != 0 && status == KILN_OK) status = file_failure("write", path);
    return status;
}

/* A pipe whose reader has gone raises a signal that would end the caller's process. */
static kiln_status append_without_signal(const char *path, const file_piece *pieces, size_t count) {
    sigset_t broken_pipe, before;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    const kiln_status status = append(path, pieces, count);
    if (status != KILN_OK && errno == EPIPE)
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

/* A file is replaced by one that is first made under another name in its folder. */
static kiln_status check_folder(const char *path, const char *target) {
    const char *slash = strrchr(target, '/');
    text folder = {0};
    text_format(&folder, "%.*s.", slash ? (int)(slash + 1 - target) : 0, target);
    kiln_status status = text_status(&folder);
    if (status == KILN_OK && access(text_string(&folder), W_OK | X_OK) != 0)
        status = file_failure("write", path);
    text_free(&folder);
    return status;
}

static kiln_status check_destination(const char *path, text *target, bool *replaceable) {
    struct stat facts;
    if (stat(path, &facts) == 0 && S_ISDIR(facts.st_mode)) {
        errno = EISDIR;
        return file_failure("write", path);
    }
    /* Renaming asks only the folder, and would replace a file that its owner made read-only. */
    if (access(path, W_OK) != 0 && (errno != ENOENT || !path[0]))
        return file_failure("write", path);
    TRY(follow_links(path, target, replaceable));
    return *replaceable ? check_folder(path, text_string(target)) : KILN_OK;
}

kiln_status destination_target(const char *path, text *target) {
    bool replaceable;
    return follow_links(path, target, &replaceable);
}

kiln_status destination_write(const char *path, const file_piece *pieces, size_t count) {
    text target = {0};
    bool replaceable = false;
    kiln_status status = check_destination(path, &target, &replaceable);
    if (status == KILN_OK)
        status = replaceable ? file_replace(target.data, pieces, count)
                             : append_without_signal(path, pieces, count);
    text_free(&target);
    return status;
}

kiln_status kiln_write_bytes(const char *path, const void *bytes, size_t length) {
    REQUIRE(path);
    if (length > 0) REQUIRE(bytes);
    return destination_write(path, &(file_piece){bytes, length}, 1);
}

kiln_status kiln_check_writable(const char *path) {
    REQUIRE(path);
    text target = {0};
    bool replaceable = false;
    const kiln_status status = check_destination(path, &target, &replaceable);
    text_free(&target);
    return status;
}
