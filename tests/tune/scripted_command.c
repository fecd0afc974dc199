/* Linked into the kiln command, this gives it the scripted device for a GPU. */
#include "scripted.h"

#include <stdlib.h>

__typeof__(kiln_open) __wrap_kiln_open;

kiln_status __wrap_kiln_open(const kiln_options *options, kiln_context **context) {
    scripted.script = getenv("SCRIPT");
    scripted.uncompilable = getenv("UNCOMPILABLE");
    scripted.fatal = getenv("FATAL");
    scripted.endless = getenv("ENDLESS");
    return options->device ? kiln_open(options, context) : scripted_open(options, context);
}
