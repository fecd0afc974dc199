/* The calling thread's error message. */
#pragma once

#include <kiln/kiln.h>

#define PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum { ERROR_CAPACITY = 4096 };

/* Each may take kiln_last_error() among its arguments. */
__attribute__((cold)) PRINTF(1, 2) void error_set(const char *format, ...);
__attribute__((cold)) PRINTF(1, 2) void error_prefix(const char *format, ...);
__attribute__((cold)) PRINTF(1, 2) void error_append(const char *format, ...);

/* Sets the message and yields the status. A macro, so that analysers see which status. */
#define FAIL(status, ...) (error_set(__VA_ARGS__), (kiln_status)(status))
#define FAIL_MEMORY() FAIL(KILN_ERROR_MEMORY, "out of host memory")

/* Returns a failed status to the caller. For functions that hold nothing to free. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        const kiln_status tried = (call);                                                          \
        if (tried != KILN_OK) return tried;                                                        \
    } while (0)

typedef struct error_text {
    char text[ERROR_CAPACITY];
} error_text;

error_text error_copy(void);

/* Cleans up after a failure, whose message stays whatever `work` does. */
#define KEEPING_ERROR(work)                                                                        \
    do {                                                                                           \
        const error_text kept = error_copy();                                                      \
        (void)(work);                                                                              \
        error_set("%s", kept.text);                                                                \
    } while (0)

/* Refuses a NULL parameter of a public function. */
#define REQUIRE(pointer)                                                                           \
    do {                                                                                           \
        if (!(pointer)) return FAIL(KILN_ERROR_ARGUMENT, "%s: %s is NULL", __func__, #pointer);    \
    } while (0)
