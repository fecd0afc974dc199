/* The kernel cases. The same rows run on the emulator and on a GPU. JSON has ' for ". */
#pragma once

#include <kiln/kiln.h>
#include <stdbool.h>

typedef struct kernel_case {
    const char *name;      /* with "in place", the workload's output is one of its inputs */
    const char *spec;      /* a built-in name or JSON */
    const char *overrides; /* may be NULL */
    /* NULL: the family's awkward calls. One that names no dtype may run in any of the spec's. */
    const char *workload;
    const char *kernel; /* the strategy that the plan must start with; NULL: any */
} kernel_case;

/* What tests/family/NAME/cases.c defines, as NAME_tests. */
typedef struct family_tests {
    const kernel_case *cases; /* ended by a NULL name */
    const char *delegate;     /* the built-in that stands for the family; NULL if it has none */
    /* On the emulator, a call of more axes runs in one dtype of some built-ins. 0: no limit. */
    int plain_rank;
    /* NULL, or a word in the names of built-ins that the emulator runs in one dtype alone. */
    const char *in_one_dtype;
    /* Whether no fast kernel is to be expected. May be NULL. */
    bool (*has_only_general)(kiln_dtype dtype, int arch);
} family_tests;

/* In the order of the table of families, and ended by NULL. */
extern const family_tests *const all_family_tests[];

const family_tests *family_tests_of(const kiln_op *op);
/* The families' delegates, as kiln_builtin_name gives the built-ins: NULL past the last. */
const char *delegate_name(size_t index);
