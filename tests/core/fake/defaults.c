/* A function that kiln resolves and driver.c does not model is recorded, and succeeds. */
#include "device/driver.h"
#include "driver_state.h"

#define DEFAULT(name, suffix)                                                                      \
    __attribute__((weak)) CUresult default_##name(void) __asm__(#name suffix);                     \
    CUresult default_##name(void) { return fake_call(#name suffix, IN_CONTEXT); }

DRIVER_FUNCTIONS(DEFAULT)
