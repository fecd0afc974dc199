#include "traits.h"

#include "base/hash.h"
#include "harness.h"

static bool note(const strategy *of, const char *name, size_t length, int32_t value) {
    static uint64_t met[1 << 15]; /* hashes, with linear probing; 0 is free */
    static size_t count;
    const uint64_t parts[] = {hash_bytes(of->entry, strlen(of->entry)), hash_bytes(name, length),
                              (uint64_t)value};
    const uint64_t trait = hash_bytes(parts, sizeof parts) | 1;
    size_t at = trait / 2 % COUNT_OF(met);
    while (met[at] && met[at] != trait) at = (at + 1) % COUNT_OF(met);
    if (met[at]) return false;
    met[at] = trait;
    assert_true(++count < COUNT_OF(met));
    return true;
}

static bool note_variant(const variant *kernel) {
    const strategy *of = kernel->strategy;
    bool any = note(of, "dtype", strlen("dtype"), kernel->dtype);
    const int32_t *value = kernel->constants;
    for (int list = 0; list < MAX_CONSTANT_LISTS && kernel->constant_names[list]; list++)
        for (const char *name = kernel->constant_names[list]; *name; name = strchr(name, ' ') + 1)
            any |= note(of, name, strcspn(name, " "), *value++);
    for (int i = 0; i < MAX_OPERANDS; i++)
        any |= note(of, "access", strlen("access"), i << 8 | kernel->access[i]);
    return any;
}

bool traits_note(const plan *steps) {
    bool any = false;
    for (int s = 0; s < steps->step_count; s++) any |= note_variant(&steps->steps[s].kernel);
    return any;
}
