/* The results on stdout, as a table or as JSON. */
#include "tuning.h"

#include <inttypes.h>
#include <string.h>

const char *state_name(kiln_candidate_state state) {
    static const char *const names[] = {
        [KILN_CANDIDATE_RUNNING] = "running",   [KILN_CANDIDATE_TIMED] = "timed",
        [KILN_CANDIDATE_FINALIST] = "finalist", [KILN_CANDIDATE_SLOW] = "slow",
        [KILN_CANDIDATE_WRONG] = "wrong",       [KILN_CANDIDATE_FAILED] = "failed",
        [KILN_CANDIDATE_FAULTED] = "faulted",   [KILN_CANDIDATE_COMPILED] = "compiled",
        [KILN_CANDIDATE_LISTED] = "listed",
    };
    return (size_t)state < COUNT_OF(names) ? names[state] : "unknown";
}

const char *tile_words(const char *tile) {
    char *words = format_string("%s", tile), *to = words;
    for (const char *from = tile; *from; from++) {
        if (*from == ':')
            *to++ = '=', from++;
        else if (!strchr("{}\",", *from))
            *to++ = *from;
    }
    *to = '\0';
    return words;
}

const char *time_text(double microseconds) {
    return microseconds > 0 ? format_string("%.2f us", microseconds) : "-";
}

const char *gain_text(const kiln_tune_result *result) {
    if (result->default_microseconds == 0) return "the default did not run right";
    if (strcmp(result->winner_tile, result->default_tile) == 0)
        return format_string("none above the noise of %.1f%%", 100 * result->noise);
    return format_string("%.1f%% less time, with a noise of %.1f%%",
                         100 * (1 - result->winner_microseconds / result->default_microseconds),
                         100 * result->noise);
}

const char *effort_text(const search_record *record) {
    const kiln_tune_result *result = &record->result;
    size_t problems = 0;
    for (size_t i = 0; i < record->count; i++) problems += record->candidates[i].problem[0] != '\0';
    return format_string("%" PRIu64 " of %" PRIu64 " candidate%s in %.1f s%s%s", result->tried,
                         result->candidates, plural(result->candidates), record->seconds,
                         problems ? format_string(", %zu with problems", problems) : "",
                         result->finished ? "" : ", cut short");
}

const char *count_text(int32_t count) { return count < 0 ? "-" : format_string("%d", count); }

static void print_listing(const search_record *record) {
    printf("  %9s %12s %11s  %s\n", "registers", "shared bytes", "spill bytes", "tile");
    for (const kiln_candidate *each = record->candidates; each < record->candidates + record->count;
         each++)
        printf("  %9s %12d %11s  %s%s\n", each->problem[0] ? "failed" : count_text(each->registers),
               each->shared_bytes, count_text(each->spill_bytes), tile_words(each->tile),
               strcmp(each->tile, record->result.default_tile) == 0 ? " (default)" : "");
    printf("  compiled %s\n", effort_text(record));
    if (!record->result.finished) puts("  --exhaustive, or a larger --budget, compiles the rest");
}

static void print_race(const search_record *record) {
    const kiln_tune_result *result = &record->result;
    printf("  default %12s  %s (%s)\n", time_text(result->default_microseconds),
           tile_words(result->default_tile), result->default_origin);
    printf("  winner  %12s  %s\n", time_text(result->winner_microseconds),
           tile_words(result->winner_tile));
    printf("  gain     %s\n  tried    %s\n", gain_text(result), effort_text(record));
}

static void print_tables(const tuning *job) {
    size_t saved = 0, succeeded = 0;
    for (const search_record *record = job->records; record < job->records + job->current;
         record++) {
        if (record->error) continue;
        printf("%s\n", record->workload);
        (job->dry_run ? print_listing : print_race)(record);
        saved += record->result.saved != 0;
        succeeded++;
    }
    if (job->dry_run || !succeeded) return;
    if (saved)
        printf("wrote %zu entr%s to %s\n", saved, saved == 1 ? "y" : "ies", job->output);
    else
        printf("%s is up to date\n", job->output);
}

static void add_time(cJSON *object, double microseconds) {
    cJSON_AddItemToObject(object, "microseconds",
                          microseconds > 0 ? cJSON_CreateNumber(microseconds) : cJSON_CreateNull());
}

static void add_candidate(cJSON *list, const kiln_candidate *each) {
    cJSON *entry = add_object(list);
    cJSON_AddRawToObject(entry, "tile", each->tile);
    cJSON_AddStringToObject(entry, "state", state_name(each->state));
    add_time(entry, each->microseconds);
    cJSON_AddNumberToObject(entry, "shared_bytes", each->shared_bytes);
    if (each->registers >= 0) cJSON_AddNumberToObject(entry, "registers", each->registers);
    if (each->spill_bytes >= 0) cJSON_AddNumberToObject(entry, "spill_bytes", each->spill_bytes);
    if (each->problem[0]) cJSON_AddStringToObject(entry, "problem", each->problem);
}

static void add_outcome(cJSON *entry, const kiln_tune_result *result, bool dry_run) {
    cJSON_AddNumberToObject(entry, "space", (double)result->candidates);
    cJSON_AddBoolToObject(entry, "finished", result->finished);
    cJSON *usual = cJSON_AddObjectToObject(entry, "default");
    cJSON_AddRawToObject(usual, "tile", result->default_tile);
    cJSON_AddStringToObject(usual, "tile_origin", result->default_origin);
    if (dry_run) return;
    add_time(usual, result->default_microseconds);
    cJSON *winner = cJSON_AddObjectToObject(entry, "winner");
    cJSON_AddRawToObject(winner, "tile", result->winner_tile);
    add_time(winner, result->winner_microseconds);
    cJSON_AddNumberToObject(entry, "noise", result->noise);
    cJSON_AddBoolToObject(entry, "saved", result->saved);
}

static void print_as_json(const tuning *job) {
    cJSON *report = cJSON_CreateObject();
    cJSON_AddStringToObject(report, "gpu", job->gpu);
    cJSON_AddStringToObject(report, "arch", job->arch);
    add_string_or_null(report, "output", job->dry_run ? NULL : job->output);
    cJSON *results = cJSON_AddArrayToObject(report, "results");
    for (const search_record *record = job->records; record < job->records + job->current;
         record++) {
        cJSON *entry = add_result(results, job->asked->words.items[0], record->error);
        cJSON_AddStringToObject(entry, "workload", record->workload);
        cJSON_AddNumberToObject(entry, "seconds", record->seconds);
        if (!record->error) add_outcome(entry, &record->result, job->dry_run);
        cJSON *list = cJSON_AddArrayToObject(entry, "candidates");
        for (size_t i = 0; i < record->count; i++) add_candidate(list, &record->candidates[i]);
    }
    print_json(report);
}

void print_summary(const tuning *job) {
    (job->asked->given[OPTION_JSON] ? print_as_json : print_tables)(job);
}
