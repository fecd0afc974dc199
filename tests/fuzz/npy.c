/* The input is a .npy file. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_every_tensor(npy_read, (const char *)data, size);
    return 0;
}
