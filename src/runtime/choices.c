#include "runtime/choices.h"

#include "plan/planner.h"
#include "plan/step.h"

/* The choices are left as they are, so only the pages that they come to use take up memory. */
choice_table *choices_create(void) {
    choice_table *table = malloc(sizeof *table);
    return table ? memset(table, 0, offsetof(choice_table, choices)) : NULL;
}

__extension__ typedef unsigned __int128 u128;

/* Folds two words in. The product does not wait for the hash so far, so the axes overlap. */
static uint64_t mix(uint64_t hash, int64_t a, int64_t b) {
    const u128 product =
        (u128)((uint64_t)a ^ 0x9e3779b97f4a7c15) * ((uint64_t)b ^ 0xbf58476d1ce4e5b9);
    return (hash << 7 | hash >> 57) + ((uint64_t)product ^ (uint64_t)(product >> 64));
}

void signature_of(const call *bound, uint64_t op_serial, int largest_cluster, signature *key) {
    const spec *op = bound->spec;
    int64_t *word = key->words;
    const int64_t *const end = key->words + MAX_SIGNATURE_WORDS;
    key->count = 0;
    word[0] = (int64_t)op_serial;
    word[1] = (int64_t)bound->given << 8 | largest_cluster;
    uint64_t hash = mix(0, word[0], word[1]);
    word += 2;
    for (int i = 0, tensors = op->tensor_count; i < tensors; i++) {
        const kiln_tensor *tensor = bound->tensors[i];
        if (!tensor) continue;
        const int rank = tensor->rank;
        if (end - word < 1 + 2 * rank) return;
        *word = call_address(bound, i).offset << 40 | (int64_t)rank << 32 | (uint32_t)tensor->dtype;
        hash = mix(hash, *word++, 0);
        for (int axis = 0; axis < rank; axis++) {
            const int64_t extent = *word++ = tensor->shape[axis];
            const int64_t stride = *word++ = tensor->strides[axis];
            hash = mix(hash, extent, stride);
        }
    }
    for (uint32_t rest = planner_of(op)->planned_scalars; rest; rest &= rest - 1) {
        const int index = op->tensor_count + __builtin_ctz(rest);
        if (index >= op->operand_count) break;
        if (word == end) return;
        memcpy(word, &bound->scalars[index], sizeof *word);
        hash = mix(hash, *word++, 0);
    }
    for (int axis = 0; spec_needs_space(op) && axis < bound->space.rank; axis++) {
        if (word == end) return;
        hash = mix(hash, *word++ = bound->space.shape[axis], 0);
    }
    key->count = (size_t)(word - key->words);
    key->hash = mix(0, (int64_t)hash, 0) | (uint64_t)1 << 63;
}

static bool try_lock(choice_slot *slot) {
    return !atomic_exchange_explicit(&slot->busy, true, memory_order_acquire);
}

static void unlock(choice_slot *slot) {
    atomic_store_explicit(&slot->busy, false, memory_order_release);
}

#define PEEK(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define POKE(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)

static choice *take_match(choice_table *table, choice_slot *set, const signature *key) {
    for (choice_slot *slot = set; slot < set + CHOICE_WAYS; slot++) {
        if (PEEK(slot->hash) != key->hash || !try_lock(slot)) continue;
        choice *held = &table->choices[slot - table->slots];
        /* Another thread may have replaced it before the lock was had. */
        if (PEEK(slot->hash) == key->hash && held->key.count == key->count &&
            memcmp(held->key.words, key->words, key->count * sizeof *key->words) == 0) {
            POKE(slot->last_use, PEEK(table->clock));
            return held;
        }
        unlock(slot);
    }
    return NULL;
}

/* The oldest choice has left the processor's caches. This brings back what a usual plan writes,
 * while the planner is still deciding. */
static void prefetch_plan(const plan *made) {
    enum { LINE = 64, USUAL_BINDINGS = 8, USUAL_PARAMETER_BYTES = 1536 };
    const void *const spans[][2] = {
        {made, made->steps + 1},
        {made->maps, made->bindings + USUAL_BINDINGS},
        {made->map_addresses, made->parameters + USUAL_PARAMETER_BYTES},
    };
    for (size_t i = 0; i < COUNT_OF(spans); i++)
        for (const char *at = spans[i][0]; at < (const char *)spans[i][1]; at += LINE)
            __builtin_prefetch(at, 1);
}

static choice *take_oldest(choice_table *table, choice_slot *set, const signature *key) {
    const uint32_t now = atomic_fetch_add_explicit(&table->clock, 1, memory_order_relaxed);
    choice_slot *oldest = NULL;
    uint32_t greatest_age = 0;
    for (choice_slot *slot = set; slot < set + CHOICE_WAYS; slot++) {
        const uint32_t age = PEEK(slot->hash) ? now - PEEK(slot->last_use) : UINT32_MAX;
        if (PEEK(slot->busy) || (oldest && age <= greatest_age)) continue;
        oldest = slot;
        greatest_age = age;
    }
    if (!oldest || !try_lock(oldest)) return NULL;
    choice *taken = &table->choices[oldest - table->slots];
    prefetch_plan(&taken->plan);
    memcpy(&taken->key, key, offsetof(signature, words) + key->count * sizeof *key->words);
    POKE(oldest->last_use, now);
    return taken;
}

choice *choices_take(choice_table *table, const signature *key, bool *found) {
    *found = false;
    if (key->count == 0) return NULL;
    choice_slot *set = table->slots + key->hash % CHOICE_SETS * CHOICE_WAYS;
    choice *match = take_match(table, set, key);
    *found = match != NULL;
    return match ? match : take_oldest(table, set, key);
}

void choices_release(choice_table *table, choice *taken, bool keep) {
    choice_slot *slot = &table->slots[taken - table->choices];
    POKE(slot->hash, keep ? taken->key.hash : 0);
    unlock(slot);
}
