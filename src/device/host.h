/* A device whose memory is the host's. Work is done at once on the calling thread, unless its
 * stream is capturing: then it is kept, and done each time the graph is launched. */
#pragma once

#include "device/device.h"

typedef struct host_device {
    device base;
    fault_record fault;
    kiln_status (*run)(device *self, const launch *work);
    kiln_status (*load)(device *self, const kernel_code *code, void **function);
} host_device;

/* Leaves `run`, `load` and the target for the caller to set. */
kiln_status host_open(const char *label, const char *name, host_device **opened);
