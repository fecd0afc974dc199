/* The traits that kernels have been run with. A trait is a kernel's entry point and one of: the
 * call's dtype, a constant's value, or an operand's kind of access. */
#pragma once

#include "plan/plan.h"

/* Notes those of each step, and tells whether any is new to the process. */
bool traits_note(const plan *steps);
