/* The kernel cases. The same rows run on the emulator and on a GPU. JSON has ' for ". */
#pragma once

typedef struct kernel_case {
    const char *name;      /* with "in place", the workload's output is one of its inputs */
    const char *spec;      /* a built-in name or JSON */
    const char *overrides; /* may be NULL */
    /* NULL: the family's awkward calls. One that names no dtype runs in each of the spec's. */
    const char *workload;
    const char *kernel; /* the strategy that the plan must start with; NULL: any */
} kernel_case;

/* One list a family, each ended by a NULL name. */
extern const kernel_case elementwise_cases[], embedding_cases[], reduce_cases[], softmax_cases[],
    rowwise_cases[], matmul_cases[], attention_cases[];
