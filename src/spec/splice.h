/* Editing a spec's text in place, in its own indentation and line ends. */
#pragma once

#include "base/text.h"
#include "spec/json.h"

/* An object to put in a list. */
typedef struct list_edit {
    const char *key;            /* of the list, which is made if the root has none */
    const char *const *members; /* each as `"key": value` on one line; NULL-terminated */
    const cJSON *at;            /* the item that it goes before; NULL: at the end */
    bool replaces;              /* that item */
} list_edit;

/* Adds the text of `root`, an object with members, with the edit made and all else as typed. */
void splice_item(text *out, const json_source *source, const cJSON *root, const list_edit *edit);
