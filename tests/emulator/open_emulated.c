/* Puts a program that knows only the public API on the emulator, when it is built with
 * -Dkiln_open=open_emulated. */
#include "emulator.h"

kiln_status open_emulated(const kiln_options *options, kiln_context **context) {
    (void)options;
    return emulator_open(90, NULL, context);
}
