/* Turns --set KEY=VALUE into a JSON merge patch. */
#include "cli.h"

#include <string.h>

/* NULL for text that opens like JSON and is not, which is never meant as a bare word. */
static cJSON *parse_value(const char *text) {
    cJSON *value = cJSON_ParseWithOpts(text, NULL, true);
    if (!value) return text[0] && strchr("[{\"", text[0]) ? NULL : cJSON_CreateString(text);
    if (cJSON_IsObject(value)) return value;
    /* As typed, since cJSON would print some numbers a digit short. */
    cJSON_Delete(value);
    return cJSON_CreateRaw(text);
}

/* Takes `value`. Objects join, so that tile.size=... and tile={...} add up in either order. */
static void merge(cJSON *object, const char *key, cJSON *value) {
    cJSON *old = cJSON_GetObjectItemCaseSensitive(object, key);
    if (!cJSON_IsObject(old) || !cJSON_IsObject(value)) {
        cJSON_DeleteItemFromObjectCaseSensitive(object, key);
        cJSON_AddItemToObject(object, key, value);
        return;
    }
    while (value->child) {
        cJSON *member = cJSON_DetachItemViaPointer(value, value->child);
        merge(old, format_string("%s", member->string), member);
    }
    cJSON_Delete(value);
}

outcome add_override(cJSON *patch, const char *setting) {
    assignment parts;
    if (!split_assignment(setting, &parts) || strstr(format_string(".%s.", parts.name), ".."))
        return MISUSE("--set %s: want KEY=VALUE, such as tile.threads=128", setting);
    cJSON *value = parse_value(parts.value);
    if (!value)
        return MISUSE("--set %s: the value is not JSON; if the shell took its double quotes, put "
                      "the whole setting in single ones",
                      setting);
    char *key = format_string("%s", parts.name);
    for (char *dot; (dot = strrchr(key, '.')); *dot = '\0') {
        cJSON *parent = cJSON_CreateObject();
        cJSON_AddItemToObject(parent, dot + 1, value);
        value = parent;
    }
    merge(patch, key, value);
    return DONE;
}
