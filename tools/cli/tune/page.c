/* The report: one HTML page that needs no script and no other file. */
#include "tuning.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DOCTYPE "<!doctype html"

static const char style[] =
    ":root{color-scheme:light dark;--ink:#1c2128;--dim:#59636e;--line:#d8dee4;--back:#fff;"
    "--k0:#0072b2;--k1:#d55e00;--k2:#009e73;--k3:#b8579b;--bad:#cf222e}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e6edf3;--dim:#9198a1;--line:#30363d;"
    "--back:#0d1117;--k0:#56b4e9;--k1:#f0883e;--k2:#3fcf9b;--k3:#e08fc7;--bad:#ff7b72}}\n"
    "body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--back);"
    "max-width:1180px;margin:2em auto;padding:0 1em;overflow-wrap:anywhere}\n"
    "h1{font-size:1.5em;margin:0}h2{font-size:1.15em;margin-top:2em;padding-top:1em;"
    "border-top:1px solid var(--line)}\n"
    "table{border-collapse:collapse;margin:.5em 0}th,td{text-align:left;vertical-align:baseline;"
    "padding:.15em 1.2em .15em 0}th{white-space:nowrap}details{overflow-x:auto}\n"
    "details td{border-top:1px solid var(--line)}details td:first-child{white-space:nowrap}\n"
    ".number{text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums}\n"
    "code{font:.9em ui-monospace,monospace}summary{cursor:pointer}\n"
    ".dim,figcaption{color:var(--dim)}.bad{color:var(--bad);white-space:pre-wrap}\n"
    ".plots{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(340px,100%),1fr));"
    "gap:1em 1.5em;margin:1em 0}figure{margin:0}figcaption{text-align:center}\n"
    ".legend span{margin-right:1.2em;display:inline-block}\n"
    ".k0{color:var(--k0)}.k1{color:var(--k1)}.k2{color:var(--k2)}.k3{color:var(--k3)}\n"
    "svg{width:100%;display:block}svg text{font-size:11px;fill:var(--dim)}"
    "svg line{stroke:var(--line)}\n"
    "circle{fill:currentColor;opacity:.55}circle:hover{opacity:1}"
    "svg path{fill:none;stroke:currentColor;stroke-width:1.6}\n";

void put_escaped(FILE *page, const char *text) {
    for (; *text; text++) {
        if (strchr("<>&\"'", *text))
            fprintf(page, "&#%d;", *text);
        else
            fputc(*text, page);
    }
}

/* `markup` has one $, where the text goes. */
static void put_within(FILE *page, const char *markup, const char *text) {
    const size_t before = strcspn(markup, "$");
    fwrite(markup, 1, before, page);
    put_escaped(page, text);
    fputs(markup + before + 1, page);
}

static void put_choice(FILE *page, const char *label, double microseconds, const char *tile) {
    put_within(page, "<tr><th>$</th>", label);
    put_within(page, "<td class=number>$</td>", time_text(microseconds));
    put_within(page, "<td><code>$</code></td></tr>\n", tile_words(tile));
}

static void put_outcome(FILE *page, const search_record *record, bool dry_run) {
    const kiln_tune_result *result = &record->result;
    fputs("<table>\n", page);
    put_choice(page, format_string("Default (%s)", result->default_origin),
               result->default_microseconds, result->default_tile);
    if (!dry_run) {
        put_choice(page, "Winner", result->winner_microseconds, result->winner_tile);
        put_within(page, "<tr><th>Gain</th><td colspan=2>$</td></tr>\n", gain_text(result));
    }
    put_within(page, "<tr><th>$</th>", dry_run ? "Compiled" : "Tried");
    put_within(page, "<td colspan=2>$</td></tr>\n</table>\n", effort_text(record));
}

/* The final's times stand apart, since they were taken together. */
static double rank(const kiln_candidate *each) {
    if (each->problem[0]) return INFINITY;
    return each->state == KILN_CANDIDATE_FINALIST ? -1 / each->microseconds : each->microseconds;
}

static int by_rank(const void *a, const void *b) {
    const kiln_candidate *first = *(const kiln_candidate *const *)a,
                         *second = *(const kiln_candidate *const *)b;
    if (rank(first) != rank(second)) return rank(first) > rank(second) ? 1 : -1;
    return (first > second) - (first < second);
}

static void put_row(FILE *page, const kiln_candidate *each, bool dry_run) {
    const char *const number = "<td class=number>$</td>";
    put_within(page, "<tr><td><code>$</code></td>", tile_words(each->tile));
    if (dry_run) {
        put_within(page, number, count_text(each->registers));
        put_within(page, number, count_text(each->spill_bytes));
    } else {
        put_within(page, number, time_text(each->microseconds));
    }
    put_within(page, number, count_text(each->shared_bytes));
    put_within(page, each->problem[0] ? "<td class=bad>$: " : "<td>$", state_name(each->state));
    put_within(page, "$</td></tr>\n", each->problem);
}

static void put_candidates(FILE *page, const search_record *record, bool dry_run) {
    const kiln_candidate **sorted = allocate(record->count, sizeof(kiln_candidate *));
    for (size_t i = 0; i < record->count; i++) sorted[i] = &record->candidates[i];
    qsort(sorted, record->count, sizeof(kiln_candidate *), by_rank);
    fprintf(page,
            "<details%s><summary>Every candidate</summary>\n<table>\n<tr><th>Tile</th>%s"
            "<th class=number>Shared bytes</th><th>State</th></tr>\n",
            record->count <= 40 ? " open" : "",
            dry_run ? "<th class=number>Registers</th><th class=number>Spill bytes</th>"
                    : "<th class=number>Time</th>");
    for (size_t i = 0; i < record->count; i++) put_row(page, sorted[i], dry_run);
    fputs("</table>\n</details>\n", page);
}

static void put_page(FILE *page, const tuning *job) {
    fputs(DOCTYPE ">\n<html lang=en>\n<meta charset=utf-8>\n"
                  "<meta name=viewport content=\"width=device-width,initial-scale=1\">\n",
          page);
    put_within(page, "<title>Tuning $</title>\n", job->name);
    fprintf(page, "<style>\n%s</style>\n", style);
    put_within(page, "<h1>Tuning $</h1>\n", job->name);
    put_within(page, "<p class=dim>$</p>\n",
               format_string("%s (%s), kiln %s%s", job->gpu, job->arch, kiln_version(),
                             job->dry_run ? ", dry run" : ""));
    for (const search_record *record = job->records; record < job->records + job->current;
         record++) {
        put_within(page, "<h2>$</h2>\n", record->workload);
        if (record->error)
            put_within(page, "<p class=bad>$</p>\n", record->error);
        else
            put_outcome(page, record, job->dry_run);
        if (record->count == 0) continue;
        put_plots(page, record, job->dry_run);
        put_candidates(page, record, job->dry_run);
    }
    fputs("</html>\n", page);
}

static bool holds_something_else(const char *path) {
    if (is_special(path) || is_stdout(path)) return false;
    FILE *file = fopen(path, "re");
    if (!file) return errno != ENOENT;
    char start[256] = "";
    const size_t length = fread(start, 1, sizeof start - 1, file);
    fclose(file);
    const char *tag = start + strspn(start, " \t\r\n");
    return length > 0 && strncasecmp(tag, DOCTYPE, strlen(DOCTYPE)) != 0 &&
           strncasecmp(tag, "<html", strlen("<html")) != 0;
}

outcome check_page(const tuning *job, const char *path) {
    TRY(checked(kiln_check_writable(path)));
    if (job->output && same_place(path, job->output))
        return MISUSE("--report %s would replace the spec; name another file", path);
    if (strcasecmp(extension_of(path), ".json") == 0)
        return MISUSE("--report %s: the report is HTML, so want a name such as tuning.html", path);
    if (holds_something_else(path))
        return MISUSE("--report %s would replace a file that is no HTML page; name another", path);
    return DONE;
}

outcome write_page(const tuning *job, const char *path) {
    /* By now a link may lead to the spec that the search has made. */
    TRY(check_page(job, path));
    memory_file page;
    memory_file_open(&page);
    put_page(page.stream, job);
    const char *content = memory_file_close(&page);
    fflush(stdout);
    return checked(kiln_write_bytes(path, content, page.length));
}
