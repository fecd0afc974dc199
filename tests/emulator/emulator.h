/* A device for tests: it builds the very source that NVRTC would get with the host's C++ compiler,
 * and runs the real plan. A kernel that touches a byte outside its call's tensors fails. */
#pragma once

#include <kiln/kiln.h>

/* `arch` is what to plan for: 90 for sm_90. `options` may be NULL. */
kiln_status emulator_open(int arch, const kiln_options *options, kiln_context **context);

/* Kernels loaded from now on have `from` replaced by `to` in their source; NULL ends that. */
void emulator_mutate(const char *from, const char *to);
