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
    return strcasecmp(extension_of(name), ".json") == 0 && strcmp(name, "schema.json") != 0;
}

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

static void add_once(spec_list *specs, const char *name, const char *problem) {
    for (size_t i = 0; i < specs->count; i++)
        if (strcmp(specs->items[i].name, name) == 0) return;
    specs->items = make_room(specs->items, specs->count, sizeof *specs->items);
    specs->items[specs->count++] = (struct listed_spec){name, problem};
}

/* Returns whether it met a spec or a problem. Links to folders are not followed, since they may
 * form a loop, and pipes are passed over, since opening one may wait for ever. */
static bool search_folder(const char *folder, spec_list *specs) {
    struct dirent **entries;
    const int count = scandir(folder, &entries, is_visible, alphasort);
    if (count < 0) {
        add_once(specs, folder, format_string("cannot read %s: %s", folder, strerror(errno)));
        return true;
    }
    const char *separator = folder[strlen(folder) - 1] == '/' ? "" : "/";
    bool met = false;
    for (int i = 0; i < count; i++) {
        const char *path = format_string("%s%s%s", folder, separator, entries[i]->d_name);
        struct stat facts;
        if (lstat(path, &facts) == 0 && S_ISDIR(facts.st_mode)) {
            met |= search_folder(path, specs);
        } else if (is_spec_name(entries[i]->d_name) && !is_special(path)) {
            add_once(specs, path, NULL);
            met = true;
        }
        free(entries[i]);
    }
    free(entries);
    return met;
}

static void add_word(const char *word, spec_list *specs) {
    struct stat facts;
    if (is_builtin(word) || stat(word, &facts) != 0 || !S_ISDIR(facts.st_mode))
        add_once(specs, word, NULL);
    else if (!search_folder(word, specs))
        add_once(specs, word, format_string("the folder %s has no .json specs", word));
}

outcome gather_specs(const request *asked, spec_list *specs) {
    if (asked->words.count == 0 && !asked->given[OPTION_ALL])
        return MISUSE("kiln %s needs a spec, a folder of specs or --all", asked->command);
    for (size_t i = 0; asked->given[OPTION_ALL] && kiln_builtin_name(i); i++)
        add_once(specs, kiln_builtin_name(i), NULL);
    for (size_t i = 0; i < asked->words.count; i++) add_word(asked->words.items[i], specs);
    return DONE;
}

const char *load_listed(const request *asked, kiln_context *context, const struct listed_spec *spec,
                        kiln_op **op) {
    *op = NULL;
    return spec->problem ? spec->problem : problem_of(load_op(asked, context, spec->name, op));
}
