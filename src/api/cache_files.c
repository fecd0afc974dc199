/* The files of a cache folder, as the public API shows them. */
#include "base/file.h"
#include "jit/entry.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

static int is_ours(const struct dirent *file) {
    cache_key key;
    return entry_parse_name(file->d_name, &key) || file_is_temporary(file->d_name);
}

/* alphasort would follow the locale. */
static int by_name(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

/* The entry's strings go in `content`. Its problem stays NULL unless something is wrong. */
static kiln_status examine(const char *name, kiln_cache_entry *entry, text *content) {
    cache_key key;
    if (!entry_parse_name(name, &key)) {
        entry->state = KILN_ENTRY_UNFINISHED;
        entry->problem = "it is being written, or its writer has died";
        return KILN_OK;
    }
    const kiln_status status = file_peek(entry->path, MAX_ENTRY_BYTES, content);
    if (status == KILN_ERROR_FILE) {
        text_free(content);
        text_add(content, kiln_last_error());
        entry->state = KILN_ENTRY_UNCHECKED;
        entry->problem = content->data;
        return text_status(content);
    }
    TRY(status);
    kernel_image image = {0};
    entry->problem = entry_decode(text_string(content), content->length, &key, &image);
    if (entry->problem)
        entry->state =
            entry->problem == entry_other_format ? KILN_ENTRY_UNCHECKED : KILN_ENTRY_DAMAGED;
    entry->nvrtc_version = image.compiler;
    entry->label = image.label;
    entry->ptx = image.ptx;
    entry->cubin_bytes = image.cubin_size;
    return KILN_OK;
}

/* Not a folder or a pipe of that name, nor a file that has gone since the folder was read. */
static bool is_file(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 ? S_ISREG(facts.st_mode) : errno != ENOENT;
}

static kiln_status visit_file(const char *folder, const char *name, kiln_cache_function visit,
                              void *user) {
    text path = {0}, content = {0};
    text_format(&path, "%s/%s", folder, name);
    kiln_status status = text_status(&path);
    if (status == KILN_OK && is_file(path.data)) {
        kiln_cache_entry entry = {.size = sizeof entry, .path = path.data};
        status = examine(name, &entry, &content);
        if (status == KILN_OK && (entry.state != KILN_ENTRY_UNCHECKED || is_file(path.data)))
            visit(user, &entry);
    }
    text_free(&content);
    text_free(&path);
    return status;
}

kiln_status kiln_cache_visit(const char *folder, kiln_cache_function visit, void *user) {
    REQUIRE(folder);
    REQUIRE(visit);
    struct dirent **files = NULL;
    const int count = scandir(folder, &files, is_ours, by_name);
    if (count < 0) return file_failure("read", folder);
    kiln_status status = KILN_OK;
    for (int i = 0; i < count; i++) {
        if (status == KILN_OK) status = visit_file(folder, files[i]->d_name, visit, user);
        free(files[i]);
    }
    free(files);
    return status;
}
