#include "base/hash.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

void hash_pieces(const file_piece *pieces, size_t count, unsigned char out[HASH_BYTES]) {
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_128bits_reset(&state);
    for (size_t i = 0; i < count; i++)
        XXH3_128bits_update(&state, pieces[i].bytes, pieces[i].length);
    XXH128_canonical_t canonical;
    XXH128_canonicalFromHash(&canonical, XXH3_128bits_digest(&state));
    memcpy(out, canonical.digest, HASH_BYTES);
}

uint64_t hash_bytes(const void *bytes, size_t length) { return XXH3_64bits(bytes, length); }
