/* The device that runs the families' references. */
#include "device/host.h"
#include "family/family.h"

static kiln_status run_reference(device *self, const launch *work) {
    reference_run run = {.call = work->call};
    TRY(family_of(work->call->spec)->reference(&run));
    if (run.bad_id.found) {
        __atomic_store_n(&self->fault->id, run.bad_id.id, __ATOMIC_RELAXED);
        __atomic_store_n(&self->fault->source, fault_source(run.bad_id.rows) | work->tag,
                         __ATOMIC_RELEASE);
    }
    return KILN_OK;
}

kiln_status cpu_open(device **opened) {
    host_device *self;
    TRY(host_open("cpu", "the CPU reference", &self));
    self->run = run_reference;
    *opened = &self->base;
    return KILN_OK;
}
