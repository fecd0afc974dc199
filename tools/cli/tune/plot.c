/* For each tile parameter, every candidate's time (in a dry run, its registers) over its value. */
#include "tuning.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 360, HEIGHT = 236, LEFT = 46, RIGHT = 4, TOP = 30, BOTTOM = 22 };
enum { TOP_ROW = 10, MOST_LABELS = 11, COLOURS = 4, GRID_LINES = 5 };

/* Slower than so many times the best, a candidate goes in the top row. */
static const double SLOWEST_SHOWN = 2;

typedef struct chart {
    FILE *page;
    const search_record *record;
    bool dry_run;
    cJSON **tiles;
    string_list keys, kernels;
    double low, high;
} chart;

/* A key that a tile leaves out is the planner's to choose. */
static const char *value_of(const cJSON *tile, const char *key) {
    const cJSON *value = cJSON_GetObjectItemCaseSensitive(tile, key);
    if (!value) return "auto";
    return cJSON_IsString(value) ? value->valuestring : format_string("%d", value->valueint);
}

/* Words, then numbers by size. */
static int by_value(const void *a, const void *b) {
    const char *first = *(const char *const *)a, *second = *(const char *const *)b;
    const long x = strtol(first, NULL, 10), y = strtol(second, NULL, 10);
    return x != y ? (x > y) - (x < y) : strcmp(first, second);
}

static string_list values_of(const chart *plot, const char *key) {
    string_list values = {0};
    for (size_t i = 0; i < plot->record->count; i++) {
        const char *value = value_of(plot->tiles[i], key);
        if (!list_has(&values, value)) list_add(&values, value);
    }
    if (values.count) qsort(values.items, values.count, sizeof *values.items, by_value);
    return values;
}

static size_t place_in(const string_list *list, const char *item) {
    size_t at = 0;
    while (at < list->count && strcmp(list->items[at], item) != 0) at++;
    return at;
}

/* 0 when it has none to plot. */
static double measure_of(const chart *plot, const kiln_candidate *each) {
    if (each->problem[0]) return 0;
    return plot->dry_run ? fmax(each->registers, 0) : each->microseconds;
}

static void find_range(chart *plot) {
    plot->low = INFINITY;
    for (size_t i = 0; i < plot->record->count; i++) {
        const double measure = measure_of(plot, &plot->record->candidates[i]);
        if (measure > 0) plot->low = fmin(plot->low, measure);
        plot->high = fmax(plot->high, measure);
    }
    if (plot->high == 0) plot->low = plot->high = 1;
    const double limit = fmax(SLOWEST_SHOWN * plot->low, plot->record->result.default_microseconds);
    if (!plot->dry_run) plot->high = fmin(plot->high, limit);
    plot->high = fmax(plot->high, 1.05 * plot->low);
}

/* On a logarithmic scale, with room below the best for its ring. */
static double height_of(const chart *plot, double measure) {
    if (measure == 0 || measure > 1.0001 * plot->high) return TOP_ROW;
    const double floor = HEIGHT - BOTTOM - 8;
    return floor - (floor - TOP) * log(measure / plot->low) / log(plot->high / plot->low);
}

static void put_axes(const chart *plot, const string_list *values, double step) {
    for (int i = 0; i < GRID_LINES; i++) {
        const double measure = plot->low * pow(plot->high / plot->low, i / (GRID_LINES - 1.0));
        const double y = height_of(plot, measure);
        fprintf(
            plot->page,
            "<line x1=%d x2=%d y1=%.1f y2=%.1f /><text x=%d y=%.1f text-anchor=end>%.*f</text>\n",
            LEFT, WIDTH - RIGHT, y, y, LEFT - 5, y + 4,
            plot->dry_run || measure >= 1000 ? 0
            : measure >= 10                  ? 1
                                             : 2,
            measure);
    }
    fprintf(plot->page, "<text x=%d y=%d text-anchor=end>%s</text>\n", LEFT - 5, TOP_ROW + 4,
            plot->dry_run ? "none" : "worse");
    const size_t every = (values->count + MOST_LABELS - 1) / MOST_LABELS;
    for (size_t i = 0; i < values->count; i += every) {
        fprintf(plot->page, "<text x=%.1f y=%d text-anchor=middle>",
                LEFT + step * ((double)i + 0.5), HEIGHT - 6);
        put_escaped(plot->page, values->items[i]);
        fputs("</text>\n", plot->page);
    }
}

static void put_point(const chart *plot, size_t index, double x, double y) {
    const kiln_candidate *each = &plot->record->candidates[index];
    const size_t colour =
        place_in(&plot->kernels, value_of(plot->tiles[index], "kernel")) % COLOURS;
    if (each->problem[0])
        fprintf(plot->page, "<path class=bad d=\"M%.1f %.1fm-3-3l6 6m0-6l-6 6\"><title>", x, y);
    else
        fprintf(plot->page, "<circle class=k%zu cx=%.1f cy=%.1f r=2.6><title>", colour, x, y);
    put_escaped(plot->page, tile_words(each->tile));
    fprintf(plot->page, ": %s, %s</title></%s>\n",
            plot->dry_run ? count_text(each->registers) : time_text(each->microseconds),
            state_name(each->state), each->problem[0] ? "path" : "circle");
}

static void put_marks(const chart *plot, const char *tile, double x, double y) {
    if (strcmp(tile, plot->record->result.default_tile) == 0)
        fprintf(plot->page, "<path d=\"M%.1f %.1fm-5-5h10v10h-10z\"/>\n", x, y);
    if (strcmp(tile, plot->record->result.winner_tile) == 0)
        fprintf(plot->page,
                "<path d=\"M%.1f %.1fm-7.5 0a7.5 7.5 0 1 0 15 0a7.5 7.5 0 1 0-15 0\"/>\n", x, y);
}

static void put_plot(const chart *plot, const char *key, const string_list *values) {
    const double step = (double)(WIDTH - LEFT - RIGHT) / (double)values->count;
    fprintf(plot->page, "<figure><svg viewBox=\"0 0 %d %d\" role=img>\n", WIDTH, HEIGHT);
    put_axes(plot, values, step);
    for (int marks = 0; marks < 2; marks++) {
        for (size_t i = 0; i < plot->record->count; i++) {
            const kiln_candidate *each = &plot->record->candidates[i];
            /* Multiples of the golden ratio spread the points evenly across their column. */
            const double shift = (fmod((double)i * 0.618034 + 0.5, 1) - 0.5) * fmin(0.6 * step, 44);
            const double x = LEFT + shift +
                             step * ((double)place_in(values, value_of(plot->tiles[i], key)) + 0.5);
            const double y = height_of(plot, measure_of(plot, each));
            if (marks)
                put_marks(plot, each->tile, x, y);
            else
                put_point(plot, i, x, y);
        }
    }
    fprintf(plot->page, "</svg><figcaption>%s by <code>",
            plot->dry_run ? "registers" : "microseconds");
    put_escaped(plot->page, key);
    fputs("</code></figcaption></figure>\n", plot->page);
}

static void put_legend(const chart *plot) {
    fputs("<p class=legend>", plot->page);
    for (size_t i = 0; i < plot->kernels.count; i++) {
        fprintf(plot->page, "<span class=k%zu>&#9679; ", i % COLOURS);
        put_escaped(plot->page, plot->kernels.items[i]);
        fputs("</span>", plot->page);
    }
    fprintf(plot->page,
            "<span>&#9633; default</span>%s<span class=bad>&#215; wrong, failed or faulted</span>"
            "<span class=dim>Point at a candidate for its tile.</span></p>\n",
            plot->dry_run ? "" : "<span>&#9675; winner</span>");
}

void put_plots(FILE *page, const search_record *record, bool dry_run) {
    chart plot = {.page = page,
                  .record = record,
                  .dry_run = dry_run,
                  .tiles = allocate(record->count, sizeof(cJSON *))};
    for (size_t i = 0; i < record->count; i++) {
        const cJSON *member;
        plot.tiles[i] = cJSON_Parse(record->candidates[i].tile);
        cJSON_ArrayForEach(member, plot.tiles[i]) {
            if (!list_has(&plot.keys, member->string)) list_add(&plot.keys, member->string);
        }
    }
    plot.kernels = values_of(&plot, "kernel");
    find_range(&plot);
    if (record->count > 1) put_legend(&plot);
    fputs("<div class=plots>\n", page);
    for (size_t i = 0; i < plot.keys.count; i++) {
        const string_list values = values_of(&plot, plot.keys.items[i]);
        if (values.count > 1) put_plot(&plot, plot.keys.items[i], &values);
    }
    fputs("</div>\n", page);
    for (size_t i = 0; i < record->count; i++) cJSON_Delete(plot.tiles[i]);
}
