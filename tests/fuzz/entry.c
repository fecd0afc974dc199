/* The input is a cache entry, tried as it is and then with its checksum put right. */
#include "fuzz.h"

#include "jit/entry.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* As docs/cache.md gives them. */
enum { CHECKSUM_AT = 8, CHECKED_FROM = 24, KEY_AT = 32, HEADER = 64 };

static bool decodes(const char *bytes, size_t length, const cache_key *key) {
    kernel_image image = {0};
    if (entry_decode(bytes, length, key, &image)) return false;
    DEMAND(image.cubin == bytes + HEADER && image.ptx == bytes + HEADER + image.cubin_size);
    DEMAND(strlen(image.ptx) + 1 == image.ptx_size && image.label == image.ptx + image.ptx_size);
    DEMAND(image.label + strlen(image.label) + 1 == bytes + length);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    cache_key key = {{0}};
    if (size >= HEADER) memcpy(&key, data + KEY_AT, sizeof key);
    decodes((const char *)data, size, &key);
    if (size < CHECKED_FROM) return 0;

    char *mended = copy_input(data, size, 0);
    XXH128_canonical_t checksum;
    XXH128_canonicalFromHash(&checksum, XXH3_128bits(mended + CHECKED_FROM, size - CHECKED_FROM));
    memcpy(mended + CHECKSUM_AT, &checksum, sizeof checksum);
    if (decodes(mended, size, &key)) {
        DEMAND(!decodes(mended, size - 1, &key));
        mended[checksum.digest[0] * size / 256] ^= 1;
        DEMAND(!decodes(mended, size, &key));
    }
    free(mended);
    return 0;
}
