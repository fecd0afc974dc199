/* XXH3, which is quick and no defence against forgery. The cache's format depends on it. */
#pragma once

#include "base/file.h"

enum { HASH_BYTES = 16 };

uint64_t hash_bytes(const void *bytes, size_t length);
/* Of the pieces joined, with the high byte first. */
void hash_pieces(const file_piece *pieces, size_t count, unsigned char out[HASH_BYTES]);
