#include "device/device.h"

#include "family/hardware.h"

#include <stdio.h>

static kiln_status open_architecture(const char *name, device **opened) {
    int arch;
    TRY(arch_parse(name, &arch));
    device *self = calloc(1, sizeof *self);
    if (!self) return FAIL_MEMORY();
    self->target =
        (target){.arch = arch, .multiprocessors = usual_multiprocessors(arch), .gpu = NULL};
    snprintf(self->label, sizeof self->label, "sm_%d", arch);
    snprintf(self->name, sizeof self->name, "any sm_%d GPU", arch);
    *opened = self;
    return KILN_OK;
}

kiln_status device_open(const char *name, device **opened) {
    if (!name || strcmp(name, "cuda") == 0) return cuda_open(0, opened);
    if (strcmp(name, "cpu") == 0) return cpu_open(opened);
    if (strncmp(name, "sm_", strlen("sm_")) == 0) return open_architecture(name, opened);
    if (strncmp(name, "cuda:", strlen("cuda:")) == 0) {
        const char *number = name + strlen("cuda:");
        const size_t digits = strspn(number, "0123456789");
        if (digits > 0 && digits < 6 && number[digits] == '\0')
            return cuda_open((int)strtol(number, NULL, 10), opened);
    }
    return FAIL(KILN_ERROR_ARGUMENT,
                "unknown device \"%.80s\": want cuda, cuda:N, cpu or an architecture like sm_90",
                name);
}

kiln_status device_close(device *self) {
    if (self && self->ops) return self->ops->close(self);
    free(self);
    return KILN_OK;
}

void launch_complete(const launch *work, uint64_t scratch, uint64_t fault) {
    for (int s = 0; s < work->plan->step_count; s++) {
        step *each = &work->plan->steps[s];
        for (int i = 0; i < each->scratch_count; i++)
            each->words[each->scratch_words[i]] += scratch;
        if (each->fault_word < 0) continue;
        each->words[each->fault_word] = fault;
        each->words[each->fault_word + 1] |= work->tag;
    }
}
