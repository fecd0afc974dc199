#include "runtime/context.h"

#include "base/file.h"
#include "jit/queue.h"

#include <inttypes.h>
#include <stdio.h>

static kiln_status find_record_folder(kiln_context *context) {
    const char *folder = secure_getenv("KILN_RECORD");
    if (!folder || !folder[0]) return KILN_OK;
    text path = {0};
    file_add_absolute(&path, folder, strlen(folder));
    if (text_status(&path) == KILN_OK)
        context->record_folder = arena_string(&context->pool, path.data);
    text_free(&path);
    return context->record_folder ? KILN_OK : KILN_ERROR_MEMORY;
}

kiln_status context_create(device *opened, const kiln_options *options, kiln_context **context) {
    kiln_context *made = calloc(1, sizeof *made);
    if (!made) {
        device_close(opened);
        return FAIL_MEMORY();
    }
    made->device = opened;
    made->log = (logger){options->log, options->log_user};
    made->strict = options->strict != 0;
    made->refuses_code = options->no_custom != 0;
    const char *background = secure_getenv("KILN_BACKGROUND");
    made->background =
        options->background || (background && background[0] && strcmp(background, "0") != 0);
    snprintf(made->arch, sizeof made->arch, "sm_%d", opened->target.arch);
    pthread_mutex_init(&made->lock, NULL);
    kiln_status status = cache_open(&made->cache, options->cache_dir, &made->log);
    if (status == KILN_OK) status = find_record_folder(made);
    if (status == KILN_OK && opened->ops && opened->target.arch &&
        !(made->choices = choices_create()))
        status = FAIL_MEMORY();
    if (status == KILN_OK)
        *context = made;
    else
        context_free(made);
    return status;
}

void context_warn(const kiln_context *context, kiln_status status) {
    if (status != KILN_OK)
        log_say(&context->log, KILN_LOG_WARNING, "while freeing: %s", kiln_last_error());
}

void context_free(kiln_context *context) {
    queue_drain(context, true);
    KEEPING_ERROR(context_warn(context, device_close(context->device)));
    free(context->choices);
    cache_close(&context->cache);
    arena_free(&context->pool);
    pthread_mutex_destroy(&context->lock);
    free(context);
}

kiln_status context_need_device(const kiln_context *context) {
    if (!context) return FAIL(KILN_ERROR_ARGUMENT, "the context is NULL");
    if (context->device->ops) return context->device->ops->check(context->device);
    return FAIL(KILN_ERROR_UNSUPPORTED, "this context only compiles for %s: it has no device",
                context->arch);
}

kiln_status context_need_kernels(const kiln_context *context) {
    if (context->device->target.arch) return KILN_OK;
    return FAIL(KILN_ERROR_UNSUPPORTED,
                "the CPU device has no kernels: open a GPU, or an architecture such as sm_90");
}

/* Once the tags run out, further names share the last one, which stands for none. */
enum { NAMELESS_TAG = (1 << FAULT_TAG_BITS) - 1 };

static kiln_status intern_name(kiln_context *context, const char *name, unsigned *tag) {
    for (const op_name *known = context->names; known; known = known->next) {
        *tag = known->tag;
        if (strcmp(known->name, name) == 0) return KILN_OK;
    }
    *tag = context->names ? context->names->tag + 1 : 1;
    if (*tag == NAMELESS_TAG) return KILN_OK;
    op_name *added = arena_alloc(&context->pool, 1, sizeof *added);
    const char *copy = arena_string(&context->pool, name);
    if (!added || !copy) return KILN_ERROR_MEMORY;
    *added = (op_name){context->names, *tag, copy};
    context->names = added;
    return KILN_OK;
}

kiln_status context_tag(kiln_context *context, const char *name, unsigned *tag) {
    if (context->device->ops) TRY(context_need_device(context));
    pthread_mutex_lock(&context->lock);
    const kiln_status status = intern_name(context, name, tag);
    pthread_mutex_unlock(&context->lock);
    return status;
}

kiln_status context_poll(kiln_context *context) {
    fault_record *record = context->device->fault;
    if (__atomic_load_n(&record->source, __ATOMIC_ACQUIRE) == 0) return KILN_OK;
    const int64_t id = __atomic_load_n(&record->id, __ATOMIC_RELAXED);
    const uint64_t source = __atomic_exchange_n(&record->source, 0, __ATOMIC_ACQ_REL);
    if (source == 0) return KILN_OK; /* another thread has just reported it */

    const char *name = "an op";
    pthread_mutex_lock(&context->lock);
    for (const op_name *known = context->names; known; known = known->next)
        if (known->tag == (source & NAMELESS_TAG)) name = known->name;
    pthread_mutex_unlock(&context->lock);
    static const char *const words[][3] = {
        [FAULT_ID] = {"id", "is outside the table of", " rows"},
        [FAULT_PAGE] = {"page", "is outside the cache of", " pages"},
        [FAULT_START] = {"start", "is less than the one before it, or outside 0 to", ""},
        [FAULT_LENGTH] = {"length", "is outside 0 to", ", the keys that the call has room for"},
        [FAULT_EXPERT] = {"expert id", "is neither -1 nor one of", " experts"},
    };
    const uint64_t limit = source >> FAULT_TAG_BITS & (((uint64_t)1 << FAULT_LIMIT_BITS) - 1);
    const char *const *said =
        words[(source >> FAULT_TAG_BITS >> FAULT_LIMIT_BITS) % COUNT_OF(words)];
    return FAIL(KILN_ERROR_BAD_ID, "%s: the %s %" PRId64 " %s %" PRIu64 "%s", name, said[0], id,
                said[1], limit, said[2]);
}
