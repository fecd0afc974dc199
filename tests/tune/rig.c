#include "rig.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

tuner_rig rig;
static char folder[4096];

static int keep_candidate(void *user, const kiln_tune_progress *progress) {
    (void)user;
    const kiln_candidate *told = progress->candidate;
    if (told && told->state != KILN_CANDIDATE_RUNNING) {
        size_t at = 0;
        while (at < rig.count && strcmp(rig.told[at].tile, told->tile) != 0) at++;
        assert_true(at < COUNT_OF(rig.told));
        rig.told[at] = *told;
        rig.count += at == rig.count;
    }
    return rig.stop_after && rig.count >= rig.stop_after;
}

int rig_set_up(void **state) {
    (void)state;
    memset(&rig, 0, sizeof rig);
    scripted = (scripted_settings){0};
    rig.options =
        (kiln_tune_options){.size = sizeof rig.options, .jobs = 2, .progress = keep_candidate};
    snprintf(folder, sizeof folder, "%s/kiln-tune-XXXXXX",
             getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    return !mkdtemp(folder) || chdir(folder) != 0 || scripted_open(NULL, &rig.context) != KILN_OK;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

int rig_tear_down(void **state) {
    (void)state;
    kiln_close(rig.context);
    return chdir("/") != 0 || nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) != 0;
}

kiln_status tune(const char *spec, const char *overrides, const char *call) {
    kiln_op *op = load_op(rig.context, spec, overrides);
    kiln_workload *shapes;
    assert_ok(kiln_workload_parse(op, json(call), &shapes));
    rig.count = 0;
    rig.result = (kiln_tune_result){.size = sizeof rig.result};
    const kiln_status status = kiln_tune(op, shapes, &rig.options, &rig.result);
    kiln_workload_free(shapes);
    kiln_op_free(op);
    return status;
}

const kiln_candidate *told_of(const char *words) {
    const kiln_candidate *found = NULL;
    for (size_t i = 0; i < rig.count; i++) {
        if (!strstr(rig.told[i].tile, json(words))) continue;
        assert_null(found);
        found = &rig.told[i];
    }
    assert_non_null(found);
    return found;
}

const char *choice_for(const char *spec, const char *call) {
    static char choice[2 * KILN_TILE_TEXT];
    kiln_op *op = load_op(rig.context, spec, NULL);
    kiln_workload *shapes;
    kiln_plan *steps;
    size_t count;
    kiln_step_info first = {.size = sizeof first};
    assert_ok(kiln_workload_parse(op, json(call), &shapes));
    const kiln_arg *args = kiln_workload_args(shapes, &count);
    assert_ok(kiln_plan_create(op, args, count, &steps));
    assert_ok(kiln_plan_step(steps, 0, &first));
    snprintf(choice, sizeof choice, "%s %s", first.tile_origin, first.tile);
    kiln_plan_free(steps);
    kiln_workload_free(shapes);
    kiln_op_free(op);
    return choice;
}
