/* cJSON's parser, made safe for threads and for forked children. */
#pragma once

#include <cjson/cJSON.h>

/* `bytes` has a NUL at `length`. `*stop`, unless `stop` is NULL, is where the parser left off. */
cJSON *json_tree_parse(const char *bytes, size_t length, const char **stop);
