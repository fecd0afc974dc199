/* Finds the specs that a command line names. */
#include "cli.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

bool is_builtin(const char *word) {
    for (size_t i = 0; kiln_builtin_name(i); i++)
        if (strcmp(word, kiln_builtin_name(i)) == 0) return true;
    return false;
}

static bool is_spec_name(const char *name) {
    const char *extension = strrchr(name, '.');
    return extension && strcasecmp(extension, ".json") == 0 && strcmp(name, "schema.json") != 0;
}

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

static void add_once(string_list *specs, const char *spec) {
    if (!list_has(specs, spec)) list_add(specs, spec);
}

/* Links to folders are not followed, since they may form a loop. */
static outcome search_folder(const char *folder, string_list *found) {
    struct dirent **entries;
    const int count = scandir(folder, &entries, is_visible, alphasort);
    if (count < 0) return FAIL("cannot read %s: %s", folder, strerror(errno));
    if (count == 0) {
        free(entries);
        return DONE;
    }
    keep(entries);
    for (int i = 0; i < count; i++) keep(entries[i]);
    const char *separator = folder[strlen(folder) - 1] == '/' ? "" : "/";
    for (int i = 0; i < count; i++) {
        const char *path = format_string("%s%s%s", folder, separator, entries[i]->d_name);
        struct stat facts;
        if (lstat(path, &facts) == 0 && S_ISDIR(facts.st_mode))
            TRY(search_folder(path, found));
        else if (is_spec_name(entries[i]->d_name))
            list_add(found, path);
    }
    return DONE;
}

static outcome add_word(const char *word, string_list *specs) {
    struct stat facts;
    if (is_builtin(word) || stat(word, &facts) != 0 || !S_ISDIR(facts.st_mode)) {
        add_once(specs, word);
        return DONE;
    }
    string_list found = {0};
    TRY(search_folder(word, &found));
    if (found.count == 0) return FAIL("the folder %s has no .json specs", word);
    for (size_t i = 0; i < found.count; i++) add_once(specs, found.items[i]);
    return DONE;
}

outcome gather_specs(const request *asked, string_list *specs) {
    if (asked->words.count == 0 && !asked->given[OPTION_ALL])
        return MISUSE("kiln %s needs a spec, a folder of specs or --all", asked->command);
    for (size_t i = 0; asked->given[OPTION_ALL] && kiln_builtin_name(i); i++)
        list_add(specs, kiln_builtin_name(i));
    for (size_t i = 0; i < asked->words.count; i++) TRY(add_word(asked->words.items[i], specs));
    return DONE;
}
