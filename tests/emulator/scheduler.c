/* Built without sanitizers, which cannot follow a change of stack. */
#include "scheduler.h"

#include "tensor_core.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { MAX_CLUSTER = 16, MAX_THREADS = 1024, STACK_BYTES = 256 << 10 };
enum { SHARED_PITCH = 512 << 10, SHARED_LIMIT = 256 << 10 };

typedef enum state { READY, WAITING, PAUSED, DONE } state;

/* A fiber is made once, and runs one thread after another. */
typedef struct fiber {
    void *place[5];
    char *stack;
    bool started;
    state state;
    int scope;
    unsigned round;
} fiber;

static fiber fibers[MAX_CLUSTER * MAX_THREADS], *running;
static unsigned long long lanes[MAX_CLUSTER * MAX_THREADS * 2];
static void *scheduler_place[5];
static const grid *current;
static machine view;
static char problem[256];

/* The built-in jumps make no system call, where swapcontext makes one a switch. */
__attribute__((noinline, noreturn)) static void jump(void **place) { __builtin_longjmp(place, 1); }

__attribute__((noinline)) static void yield(state why) {
    running->state = why;
    if (!__builtin_setjmp(running->place)) jump(scheduler_place);
}

static void fiber_main(void) {
    for (;;) {
        current->entry(&view, current->parameters);
        yield(DONE);
    }
}

static void *reserve(size_t bytes, int protection) {
    void *memory =
        mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) abort();
    return memory;
}

__attribute__((noinline)) static void start_fiber(void) {
    static ucontext_t context;
    if (!running->stack) running->stack = reserve(STACK_BYTES, PROT_READ | PROT_WRITE);
    running->started = true;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = running->stack, .ss_size = STACK_BYTES};
    makecontext(&context, fiber_main, 0);
    setcontext(&context);
}

__attribute__((noinline)) static void resume(void) {
    if (__builtin_setjmp(scheduler_place)) return;
    if (running->started) jump(running->place);
    start_fiber();
}

static void barrier(int scope) {
    running->scope = scope;
    yield(WAITING);
}

static void pause_thread(void) { yield(PAUSED); }

static void fail(const char *deed) {
    if (!problem[0])
        snprintf(problem, sizeof problem, "thread %u of block %u %s", view.thread, view.block,
                 deed);
}

static int has_left(unsigned rank) {
    for (unsigned i = 0; i < current->threads; i++)
        if (fibers[rank * current->threads + i].state != DONE) return false;
    return true;
}

static int allows(const void *address, unsigned bytes, int writing) {
    const char *start = address;
    const bool aligned = (uintptr_t)address % bytes == 0;
    for (size_t i = 0; aligned && i < current->region_count; i++) {
        const region *each = &current->regions[i];
        if (start >= each->start && start + bytes <= each->end && (each->writable || !writing))
            return true;
    }
    if (!problem[0])
        snprintf(problem, sizeof problem, "thread %u of block %u %s %u bytes %s", view.thread,
                 view.block, writing ? "writes" : "reads", bytes,
                 aligned ? "out of bounds" : "off alignment");
    return false;
}

/* Lets the group go on if all of it waits at that scope. Only a shuffle needs exited threads. */
static bool release(unsigned first, unsigned count, int scope) {
    bool any = false;
    for (const fiber *each = &fibers[first]; each < &fibers[first + count]; each++) {
        if (each->state == DONE && scope != SCOPE_WARP) continue;
        if (each->state != WAITING || each->scope != scope) return false;
        any = true;
    }
    for (fiber *each = &fibers[first]; each < &fibers[first + count]; each++)
        if (each->state == WAITING) each->state = READY;
    return any;
}

/* Each warp, and then each block, runs as far ahead as it can, and the order turns round from one
 * cluster to the next: a missing barrier then reads poison or stale data. */
static unsigned in_order(unsigned index, unsigned count, bool backwards) {
    return backwards ? count - 1 - index : index;
}

static void run_warp(unsigned first, bool backwards) {
    do {
        for (unsigned i = 0; i < WARP_LANES; i++) {
            const unsigned index = first + in_order(i, WARP_LANES, backwards);
            running = &fibers[index];
            if (running->state != READY) continue;
            view.thread = index % current->threads;
            view.lanes = &lanes[2 * (size_t)first];
            view.round = &running->round;
            resume();
        }
    } while (release(first, WARP_LANES, SCOPE_WARP));
}

static void run_block(unsigned first, bool backwards) {
    const unsigned warps = current->threads / WARP_LANES;
    do {
        for (unsigned w = 0; w < warps; w++)
            run_warp(first + WARP_LANES * in_order(w, warps, backwards), backwards);
    } while (release(first, current->threads, SCOPE_BLOCK));
}

/* A block's shared memory ends at a page that may not be touched. */
static char *shared_memory_of(unsigned rank) {
    static char *pages;
    if (!pages) {
        pages = reserve((size_t)MAX_CLUSTER * SHARED_PITCH, PROT_NONE);
        for (size_t i = 0; i < MAX_CLUSTER; i++)
            mprotect(pages + i * SHARED_PITCH, SHARED_LIMIT, PROT_READ | PROT_WRITE);
    }
    return pages + (size_t)rank * SHARED_PITCH + SHARED_LIMIT -
           (current->shared_bytes + 15) / 16 * 16;
}

/* Only if something has happened since they were last woken. */
static bool wake_paused(unsigned count, unsigned long *seen) {
    if (*seen == view.events) return false;
    *seen = view.events;
    for (unsigned i = 0; i < count; i++)
        if (fibers[i].state == PAUSED) fibers[i].state = READY;
    return true;
}

static void run_cluster(unsigned first_block, bool backwards) {
    const unsigned count = current->cluster * current->threads;
    for (unsigned i = 0; i < count; i++) {
        fibers[i].state = READY;
        fibers[i].round = 0;
    }
    for (unsigned rank = 0; rank < current->cluster; rank++)
        memset(shared_memory_of(rank), 0x7b, current->shared_bytes);
    unsigned long seen = view.events;
    do {
        for (unsigned b = 0; b < current->cluster; b++) {
            const unsigned rank = in_order(b, current->cluster, backwards);
            view.block = first_block + rank;
            view.shared = shared_memory_of(rank);
            run_block(rank * current->threads, backwards);
        }
    } while (release(0, count, SCOPE_CLUSTER) || wake_paused(count, &seen));
    for (unsigned i = 0; i < count; i++) {
        if (fibers[i].state == DONE) continue;
        fibers[i].started = false;
        snprintf(problem, sizeof problem, "thread %u of block %u waits for threads that never come",
                 i % current->threads, first_block + i / current->threads);
    }
}

const char *schedule(const grid *work) {
    static unsigned turn;
    if (work->threads == 0 || work->threads > MAX_THREADS || work->threads % WARP_LANES != 0 ||
        work->blocks == 0 || work->cluster > MAX_CLUSTER || work->blocks % work->cluster != 0 ||
        work->shared_bytes > SHARED_LIMIT)
        return "no GPU could launch this grid";
    current = work;
    problem[0] = '\0';
    view = (machine){.threads = work->threads,
                     .blocks = work->blocks,
                     .cluster = work->cluster,
                     .shared_pitch = SHARED_PITCH,
                     .allows = allows,
                     .barrier = barrier,
                     .pause = pause_thread,
                     .fail = fail,
                     .has_left = has_left,
                     .dot = tensor_dot,
                     .move_box = tensor_move_box,
                     .multiply = tensor_multiply};
    for (unsigned block = 0; block < work->blocks && !problem[0]; block += work->cluster)
        run_cluster(block, turn++ % 2);
    return problem[0] ? problem : NULL;
}
