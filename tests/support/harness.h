/* What the C tests share. Include this in place of cmocka.h. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/text.h"

enum { EXIT_SKIPPED = 77 };

#define assert_ok(call) check_status(call, KILN_OK, "", __FILE__, __LINE__)
/* The call fails with this status, and its message contains `words`. */
#define assert_refused(call, status, words) check_status(call, status, words, __FILE__, __LINE__)
#define assert_contains(string, words) check_contains(string, words, __FILE__, __LINE__)

void check_status(kiln_status got, kiln_status wanted, const char *words, const char *file,
                  int line);
void check_contains(const char *string, const char *words, const char *file, int line);

/* JSON from text in which ' stands for ". The result lasts for the next 15 calls. */
const char *json(const char *quoted);

/* `spec` is a built-in name, or JSON with ' for " like `overrides`, which may be NULL. */
kiln_op *load_op(kiln_context *context, const char *spec, const char *overrides);

/* `device` is as in kiln_options; the cache is in memory only. */
kiln_context *open_context(const char *device);
/* With the default cache folder. Says so and exits with EXIT_SKIPPED when there is no GPU. */
kiln_context *open_gpu_or_skip(void);
