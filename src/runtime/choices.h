/* A context's table of choices: for each signature of a call, its plan and the loaded kernels. A
 * launch that finds its choice here plans nothing.
 *
 * The table has a fixed size, so that a launch never allocates, and the least recently used choice
 * makes room for a new one. A thread has a choice to itself from `take` to `release`, and binds the
 * plan in place. No thread waits: one that finds its choice in use makes another. */
#pragma once

#include "device/device.h"

enum { CHOICE_SETS = 128, CHOICE_WAYS = 4, MAX_SIGNATURE_WORDS = 160 };

/* All that a plan depends on. */
typedef struct signature {
    uint64_t hash; /* never 0 */
    size_t count;  /* 0: the call has too many axes in all, and its choice is not kept */
    int64_t words[MAX_SIGNATURE_WORDS];
} signature;

typedef struct choice {
    launch work;     /* whose plan is the one below */
    bool fell_back;  /* the best kernels could not be had, and these are a fallback tile's */
    bool downgraded; /* or they are an older architecture's, without wgmma or clusters */
    bool stands_in;  /* or they serve one launch, while the best ones compile */
    bool runs_on_any_stream; /* it has no cluster that a part of the GPU might lack */
    bool has_stream;         /* else `stream` has been found to run its clusters */
    kiln_stream stream;
    bool has_launched; /* so `measures` are those of a call that is valid for a launch */
    call_measures measures;
    signature key;
    plan plan;
} choice;

typedef struct choice_slot {
    _Atomic uint64_t hash; /* of its choice's signature; 0 when it holds none */
    _Atomic uint32_t last_use;
    atomic_bool busy;
} choice_slot;

typedef struct choice_table {
    _Atomic uint32_t clock; /* counts the choices that have been made */
    choice_slot slots[CHOICE_SETS * CHOICE_WAYS];
    choice choices[CHOICE_SETS * CHOICE_WAYS];
} choice_table;

/* NULL without memory. `free` frees it. */
choice_table *choices_create(void);

/* `op_serial` is a number that no other op of the context has had. */
void signature_of(const call *bound, uint64_t op_serial, int largest_cluster, signature *key);

/* The signature's choice, with `*found` set; else an empty one to fill; else NULL. */
choice *choices_take(choice_table *table, const signature *key, bool *found);
/* Without `keep`, the table forgets the choice. */
void choices_release(choice_table *table, choice *taken, bool keep);
