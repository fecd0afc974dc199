/* The input is a safetensors file. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_every_tensor(safetensors_read, (const char *)data, size);

    /* Most mutations change the header's length, so try again with that put right. */
    const uint8_t *last_brace = memrchr(data, '}', size);
    if (!last_brace || (size_t)(last_brace - data) < sizeof(uint64_t)) return 0;
    const uint64_t header_length = (uint64_t)(last_brace + 1 - data) - sizeof header_length;
    char *mended = copy_input(data, size, 0);
    memcpy(mended, &header_length, sizeof header_length);
    read_every_tensor(safetensors_read, mended, size);
    free(mended);
    return 0;
}
