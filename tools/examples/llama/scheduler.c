/* Chooses the tokens of each step, and owns the cache's pages.
 *
 * Requests run in the order that they came. When a running one needs a page and none is free, the
 * youngest gives up all of its own, and later computes their keys again. Any request fits the
 * cache alone, so the oldest always advances, and every request finishes. */
#include "engine.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

typedef struct scheduler {
    const model *model;
    const limits *most;
    const client *user;
    request *running, *waiting; /* each oldest first */
    int32_t *free_pages;        /* a stack */
    int64_t free_count;
    totals totals;
} scheduler;

request *new_request(const settings *asked, int64_t prompt_length) {
    request *self = allocate(1, sizeof *self);
    *self = (request){.asked = *asked, .prompt_length = prompt_length, .length = prompt_length};
    self->tokens = allocate((size_t)(prompt_length + asked->max_tokens), sizeof *self->tokens);
    return self;
}

void free_request(request *self) {
    free(self->id);
    free(self->stops);
    free(self->tokens);
    free(self->pages);
    free(self);
}

double perplexity_of(const request *done) { return exp(done->loss / (double)done->scored); }

static int64_t tokens_left(const request *self) {
    return self->prompt_length + self->asked.max_tokens - self->length;
}

/* ---- Pages ---- */

static int64_t pages_lacking(const scheduler *self, const request *each, int64_t tokens) {
    return greater(divide_up(tokens, self->most->page_size) - each->page_count, 0);
}

/* Gives it pages for its first so many tokens, or else none. */
static bool reserve(scheduler *self, request *each, int64_t tokens) {
    int64_t lacking = pages_lacking(self, each, tokens);
    if (lacking > self->free_count) return false;
    if (!each->pages) {
        const int64_t most = divide_up(each->length + tokens_left(each), self->most->page_size);
        each->pages = allocate((size_t)most, sizeof *each->pages);
    }
    for (; lacking > 0; lacking--)
        each->pages[each->page_count++] = self->free_pages[--self->free_count];
    return true;
}

/* Last page first, so that requests which run one at a time each get the pages in order. */
static void release(scheduler *self, request *each) {
    while (each->page_count > 0)
        self->free_pages[self->free_count++] = each->pages[--each->page_count];
    each->cached = 0;
}

static void preempt_youngest(scheduler *self) {
    request **link = &self->running;
    while ((*link)->next) link = &(*link)->next;
    request *youngest = *link;
    *link = NULL;
    release(self, youngest);
    youngest->next = self->waiting;
    self->waiting = youngest;
    self->totals.restarts++;
}

/* ---- Before a step ---- */

/* Only one request is read ahead, so memory does not grow with the input. */
static request *admit(scheduler *self) {
    if (!self->waiting) self->waiting = self->user->next(!self->running);
    request *first = self->waiting;
    if (!first || !reserve(self, first, first->length)) return NULL;
    self->waiting = first->next;
    first->next = NULL;
    return first;
}

/* A request joins only when the step has tokens to spare, so none but the youngest is part of the
 * way through its prompt, and a long prompt never holds up those that decode. */
static void schedule(scheduler *self) {
    int64_t budget = self->most->chunk, count = 0;
    for (request **link = &self->running; budget > 0 && count < self->most->batch; count++) {
        while (*link && !reserve(self, *link, (*link)->length)) preempt_youngest(self);
        if (!*link) *link = admit(self);
        request *each = *link;
        if (!each) return;
        each->scheduled = lesser(each->length - each->cached, budget);
        budget -= each->scheduled;
        link = &each->next;
    }
}

/* Where all decode, the device takes several steps alone, if there are pages for them. */
static int64_t reserve_burst(scheduler *self) {
    int64_t steps = self->most->burst, lacking = 0;
    for (const request *each = self->running; each; each = each->next)
        steps = lesser(steps, each->cached + 1 == each->length ? tokens_left(each) : 1);
    for (const request *each = self->running; each; each = each->next)
        lacking += pages_lacking(self, each, each->cached + steps);
    if (steps < 2 || lacking > self->free_count) return 1;
    for (request *each = self->running; each; each = each->next)
        reserve(self, each, each->cached + steps);
    return steps;
}

/* ---- After a step ---- */

/* Each row of the prompt predicts the token after it. */
static void score(request *each, int64_t first_row) {
    const int64_t count =
        lesser(each->cached + each->scheduled, each->prompt_length - 1) - each->scored;
    if (count <= 0) return;
    each->loss += cross_entropy(first_row + each->scored - each->cached, count,
                                each->tokens + each->scored + 1);
    each->scored += count;
}

static bool is_stop(const model *m, const request *each, int32_t token) {
    for (int64_t i = 0; i < each->stop_count; i++)
        if (token == each->stops[i]) return true;
    for (int i = 0; i < m->stop_count && !each->asked.ignore_eos; i++)
        if (token == m->stops[i]) return true;
    return false;
}

/* Takes one step's token. Gives whether the request has finished. */
static bool take_token(scheduler *self, request *each, int64_t sequence) {
    each->cached += each->scheduled;
    if (each->cached < each->length) return false;
    const int32_t token = drawn_token(sequence, each->length);
    if (token < 0 || !isfinite(each->loss)) {
        self->user->on_finish(each, NULL,
                              "the logits are not finite: a weight is not, or the dtype overflows");
        return true;
    }
    bool stops = false;
    if (tokens_left(each) > 0) {
        each->tokens[each->length++] = token;
        self->user->on_token(each, sequence);
        stops = is_stop(self->model, each, token);
    }
    if (!stops && tokens_left(each) > 0) return false;
    self->user->on_finish(each, stops ? "stop" : "length", NULL);
    return true;
}

/* Gives the tokens that were of use: a burst may run past a stop. */
static int64_t collect(scheduler *self, int64_t steps) {
    int64_t sequence = 0, row = 0, tokens = 0;
    for (request **link = &self->running, *each; (each = *link); sequence++) {
        if (each->asked.perplexity) score(each, row);
        row += each->scheduled;
        bool finished = false;
        for (int64_t i = 0; i < steps && !finished; i++, tokens += each->scheduled)
            finished = take_token(self, each, sequence);
        if (finished) {
            *link = each->next;
            release(self, each);
            free_request(each);
        } else {
            link = &each->next;
        }
    }
    return tokens;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

totals serve(const model *m, const limits *most, const client *user) {
    scheduler self = {.model = m, .most = most, .user = user, .free_count = most->pages};
    self.free_pages = allocate((size_t)most->pages, sizeof *self.free_pages);
    for (int64_t i = 0; i < most->pages; i++) self.free_pages[i] = (int32_t)(most->pages - 1 - i);
    for (schedule(&self); self.running; schedule(&self)) {
        const bool decodes = prepare_batch(self.running);
        const double start = seconds();
        const int64_t steps = reserve_burst(&self);
        run_batch(self.running, steps);
        *(decodes ? &self.totals.decoded : &self.totals.prefilled) += collect(&self, steps);
        flush_output();
        *(decodes ? &self.totals.decode_seconds : &self.totals.prefill_seconds) +=
            seconds() - start;
    }
    free(self.free_pages);
    return self.totals;
}
