#include "emulator.h"

#include "base/file.h"
#include "device/host.h"
#include "plain_cuda.h"
#include "plan/tensor_map.h"
#include "runtime/context.h"
#include "scheduler.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *mutate_from, *mutate_to;

void emulator_mutate(const char *from, const char *to) {
    mutate_from = from;
    mutate_to = to;
}

/* The shim goes in as text, so that a change to it changes the built kernel's name. */
static kiln_status compose(const kernel_code *code, text *program) {
    TRY(file_read(EMULATOR_SOURCES "/machine.h", 1 << 20, program));
    TRY(file_read(EMULATOR_SOURCES "/shim.hpp", 1 << 20, program));
    if (code->step->kernel.strategy->is_plain_cuda)
        return plain_cuda_compose(code->step, code->source, program);
    if (strstr(code->source, "cp_async") || strstr(code->source, "mbarrier_init"))
        TRY(file_read(EMULATOR_SOURCES "/async_shim.hpp", 1 << 20, program));
    const char *found = mutate_from ? strstr(code->source, mutate_from) : NULL;
    if (found) {
        text_add_bytes(program, code->source, (size_t)(found - code->source));
        text_add(program, mutate_to);
    }
    text_add(program, found ? found + strlen(mutate_from) : code->source);
    text_format(program,
                "extern \"C\" __attribute__((visibility(\"default\")))\n"
                "void run(machine *view, const Parameters *p) { emulated = view; %s(*p); }\n",
                code->step->kernel.strategy->entry);
    return text_status(program);
}

static kiln_status compile(const char *source, const char *library) {
    /* An index that overflows, or that passes the end of an array, stops the test. */
    const char *arguments[] = {"c++",
                               "-std=c++17",
                               "-O0",
                               "-w",
                               "-Wno-psabi",
                               "-shared",
                               "-fPIC",
                               "-pipe",
                               "-nostdlib",
                               "-fvisibility=hidden",
                               "-fno-exceptions",
                               "-fno-asynchronous-unwind-tables",
                               "-fno-strict-aliasing",
                               "-ffp-contract=off",
                               "-fsanitize=bounds,signed-integer-overflow,shift",
                               "-fsanitize-undefined-trap-on-error",
                               "-o",
                               library,
                               source,
                               NULL};
    pid_t child;
    int result = 1;
    if (posix_spawnp(&child, arguments[0], NULL, NULL, (char **)arguments, environ) == 0)
        waitpid(child, &result, 0);
    return result == 0 ? KILN_OK : FAIL(KILN_ERROR_COMPILE, "c++ could not build %s", source);
}

static kiln_status build(const text *program, const char *library) {
    char source[4200], partial[4200];
    snprintf(source, sizeof source, "%s.%d.cpp", library, (int)getpid());
    snprintf(partial, sizeof partial, "%s.%d.tmp", library, (int)getpid());
    TRY(folder_make(EMULATOR_KERNELS));
    TRY(file_replace(source, &(file_piece){program->data, program->length}, 1));
    TRY(compile(source, partial));
    unlink(source);
    return rename(partial, library) == 0 ? KILN_OK : file_failure("write", library);
}

static kiln_status load(device *self, const kernel_code *code, void **function) {
    (void)self;
    text program = {0};
    char library[4096];
    kiln_status status = compose(code, &program);
    snprintf(library, sizeof library, "%s/%016" PRIx64 ".so", EMULATOR_KERNELS,
             hash_bytes(program.data, program.length));
    if (status == KILN_OK && access(library, F_OK) != 0) status = build(&program, library);
    text_free(&program);
    TRY(status);
    void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
    *function = handle ? dlsym(handle, "run") : NULL;
    return *function ? KILN_OK : FAIL(KILN_ERROR_DRIVER, "%s", dlerror());
}

static kiln_status run_steps(device *self, const launch *work, char *scratch) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const call *bound = work->call;
    region regions[MAX_OPERANDS + 2] = {
        {(char *)self->fault, (char *)(self->fault + 1), true, false},
        {scratch, scratch + work->plan->scratch_bytes, true, false},
    };
    size_t count = 2;
    for (int i = 0; i < bound->spec->tensor_count; i++) {
        const char *data = bound->tensors[i] ? bound->tensors[i]->data : NULL;
        if (data)
            regions[count++] =
                (region){data + bound->extents[i].low, data + bound->extents[i].high,
                         i >= bound->spec->input_count, bound->spec->operands[i].constant};
    }
    plan *steps = work->plan;
    const bound_values values = launch_bind(work, (uintptr_t)scratch, (uintptr_t)self->fault);
    for (const binding *each = steps->maps; each < steps->maps + steps->map_count; each++)
        ((tensor_map *)(steps->parameters + each->at))->data.offset =
            (int64_t)binding_value(each, &values);
    memset(scratch, 0, steps->zeroed_bytes);
    for (int i = 0; i < bound->spec->tensor_count; i++)
        if (steps->zeroed_outputs & operand_bit(i) && bound->tensors[i] && bound->tensors[i]->data)
            memset(bound->tensors[i]->data, 0, (size_t)bound->extents[i].high);
    kiln_status status = KILN_OK;
    pthread_mutex_lock(&lock);
    for (int s = 0; s < steps->step_count && status == KILN_OK; s++) {
        const step *each = &steps->steps[s];
        const grid launched = {(kernel_entry *)work->functions[s],
                               steps->parameters + each->first_byte,
                               each->blocks,
                               each->threads,
                               each->cluster,
                               each->shared_bytes,
                               regions,
                               count,
                               each->kernel.strategy->pdl};
        const char *problem = each->kernel.strategy->is_plain_cuda
                                  ? plain_cuda_schedule(each, launched)
                                  : schedule(&launched);
        if (problem)
            status = FAIL(KILN_ERROR_DRIVER, "%s: %s", each->kernel.strategy->entry, problem);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

static kiln_status run(device *self, const launch *work) {
    const size_t bytes = work->plan->scratch_bytes;
    if (bytes > 0 && work->call->workspace)
        return run_steps(self, work, work->call->workspace->data);
    char *scratch = malloc(bytes + 1);
    if (!scratch) return FAIL_MEMORY();
    const kiln_status status = run_steps(self, work, memset(scratch, 0x7b, bytes));
    free(scratch);
    return status;
}

kiln_status emulator_open(int arch, const kiln_options *options, kiln_context **context) {
    enum { SM_COUNT = 4 }; /* few, so that small calls reach the paths of large ones */
    host_device *self;
    TRY(host_open("emulator", "the kernel emulator", &self));
    self->run = run;
    self->load = load;
    self->base.takes_source = true;
    self->base.shared_limit = (uint32_t)arch_facts_of(arch)->shared_bytes;
    self->base.target = (target){
        .arch = arch, .sm_count = SM_COUNT, .gpu = self->base.name, .never_precompiled = true};
    return context_create(&self->base, options ? options : &(kiln_options){.cache_dir = ""},
                          context);
}
