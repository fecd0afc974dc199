/* The table of options, and reading a command line by it. A long name is never abbreviated, so a
 * new option cannot change what an old command line means. */
#include "cli.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool split_assignment(const char *word, assignment *parts) {
    const char *equals = strchr(word, '=');
    if (!equals || equals == word) return false;
    *parts = (assignment){format_string("%.*s", (int)(equals - word), word), equals + 1};
    return true;
}

static string_list split_at_commas(const char *value) {
    string_list parts = {0};
    for (char *rest = format_string("%s", value); rest;) {
        const char *part = strsep(&rest, ",");
        list_add(&parts, part + strspn(part, " "));
    }
    return parts;
}

/* Decimal digits alone, unlike strtoull. NULL when there are none, or too many. */
static const char *scan_count(const char *at, uint64_t *count) {
    if (!isdigit((unsigned char)*at)) return NULL;
    char *end;
    errno = 0;
    *count = strtoull(at, &end, 10);
    return errno ? NULL : end;
}

static bool is_count(const char *value, uint64_t *count) {
    const char *end = scan_count(value, count);
    return end && !*end;
}

static outcome read_output(request *asked, const char *value) {
    assignment *output = &asked->outputs[asked->output_count++];
    if (split_assignment(value, output) && output->value[0]) return DONE;
    return MISUSE("-o %s: want NAME=FILE, such as out=result.npy", value);
}

static outcome read_spec_output(request *asked, const char *value) {
    asked->spec_output = value;
    return value[0] ? DONE : MISUSE("-o: want the name of a spec file, such as tuned.json");
}

static outcome read_report(request *asked, const char *value) {
    asked->report = value;
    return value[0] ? DONE : MISUSE("--report: want the name of a file, such as tuning.html");
}

static outcome read_seconds(const char *option, const char *value, double *seconds) {
    char *end;
    *seconds = strtod(value, &end);
    if (!*end && *seconds > 0 && *seconds <= 1e6) return DONE;
    return MISUSE("--%s %s: want a number of seconds, above 0 and up to a million", option, value);
}

static outcome read_budget(request *asked, const char *value) {
    return read_seconds("budget", value, &asked->budget);
}

static outcome read_timeout(request *asked, const char *value) {
    return read_seconds("timeout", value, &asked->timeout);
}

static outcome read_compile_timeout(request *asked, const char *value) {
    return read_seconds("compile-timeout", value, &asked->compile_timeout);
}

static outcome read_stage(request *asked, const char *value) {
    asked->ptx = strcmp(value, "ptx") == 0;
    if (asked->ptx || strcmp(value, "cuda") == 0) return DONE;
    return MISUSE("--stage %s: want cuda or ptx", value);
}

static outcome read_arch(request *asked, const char *value) {
    const string_list archs = split_at_commas(value);
    for (size_t i = 0; i < archs.count; i++) {
        const char *arch = archs.items[i];
        uint64_t number;
        const char *rest = strncmp(arch, "sm_", 3) == 0 ? scan_count(arch + 3, &number) : NULL;
        if (!rest || (*rest && strcmp(rest, "a") != 0))
            return MISUSE("--arch %s: want an architecture such as sm_90", value);
        arch = format_string("sm_%" PRIu64, number); /* sm_90a is a way to write sm_90 */
        if (!list_has(&asked->archs, arch)) list_add(&asked->archs, arch);
    }
    return DONE;
}

static outcome read_jobs(request *asked, const char *value) {
    if (is_count(value, &asked->jobs) && asked->jobs > 0) return DONE;
    return MISUSE("-j %s: want how many kernels to compile at once, 1 or more", value);
}

/* Some schedulers count tasks from 0 and some from 1, so N/N is 0/N. */
static outcome read_shard(request *asked, const char *value) {
    enum { MOST_SHARDS = 1000000 };
    const char *slash = scan_count(value, &asked->shard);
    if (!slash || *slash != '/' || !is_count(slash + 1, &asked->shard_count) ||
        asked->shard_count == 0 || asked->shard_count > MOST_SHARDS ||
        asked->shard > asked->shard_count)
        return MISUSE("--shard %s: want I/N such as 3/16, with I up to N and N from 1 to a million",
                      value);
    asked->shard %= asked->shard_count;
    return DONE;
}

typedef struct unit {
    const char *name;
    double size;
} unit;

/* A plain decimal number and one of `units`, which end with a NULL name. */
static bool is_amount(const char *value, const unit *units, double *amount) {
    const char *name = value + strspn(value, "0123456789.");
    char *end;
    *amount = strtod(value, &end);
    while (units->name && strcasecmp(name, units->name) != 0) units++;
    *amount *= units->size;
    return end == name && end > value && units->name;
}

static outcome read_max_size(request *asked, const char *value) {
    static const unit units[] = {{"", 1},         {"K", 0x1p10},   {"M", 0x1p20},   {"G", 0x1p30},
                                 {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"KB", 1e3},
                                 {"MB", 1e6},     {"GB", 1e9},     {NULL, 0}};
    if (is_amount(value, units, &asked->max_bytes)) return DONE;
    return MISUSE("--max-size %s: want bytes, or a size such as 500M or 2G", value);
}

static outcome read_older_than(request *asked, const char *value) {
    static const unit units[] = {{"h", 3600}, {"d", 86400}, {"w", 7 * 86400}, {NULL, 0}};
    if (is_amount(value, units, &asked->max_seconds)) return DONE;
    return MISUSE("--older-than %s: want hours, days or weeks, such as 12h, 30d or 4w", value);
}

static outcome read_into(request *asked, const char *value) {
    asked->into = value;
    return value[0] ? DONE : MISUSE("--into: want the name of a folder");
}

static outcome read_seed(request *asked, const char *value) {
    if (is_count(value, &asked->seed)) return DONE;
    return MISUSE("--seed %s: want a whole number from 0 to 2^64 - 1", value);
}

/* 4x8, or as NumPy and JSON print it: (4, 8), (4,) or [4, 8]. */
static bool scan_extents(const char *at, named_shape *shape) {
    const char *closing = *at == '[' ? "]" : (*at == '(' ? ")" : "");
    for (at += strlen(closing); strcmp(at, closing) != 0; shape->rank++) {
        uint64_t extent;
        at = scan_count(at + strspn(at, " "), &extent);
        if (!at || extent > INT64_MAX || shape->rank == KILN_MAX_RANK) return false;
        shape->extents[shape->rank] = (int64_t)extent;
        at += strspn(at, " ");
        if (*at && strchr("xX,", *at) && at[1])
            at++;
        else if (strcmp(at, closing) != 0)
            return false;
    }
    return true;
}

static outcome read_shape(request *asked, const char *value) {
    assignment parts;
    named_shape *shape = &asked->shapes[asked->shape_count];
    if (!split_assignment(value, &parts) || !scan_extents(parts.value, shape))
        return MISUSE("--shape %s: want a name and up to %d extents, such as a=4096x1024", value,
                      KILN_MAX_RANK);
    shape->name = parts.name;
    for (size_t i = 0; i < asked->shape_count; i++)
        if (strcmp(asked->shapes[i].name, shape->name) == 0)
            return MISUSE("--shape %s is given twice", shape->name);
    asked->shape_count++;
    return DONE;
}

static outcome read_workload(request *asked, const char *value) {
    list_add(&asked->workloads, value);
    return DONE;
}

static outcome read_set(request *asked, const char *value) {
    if (!asked->overrides) asked->overrides = cJSON_CreateObject();
    return add_override(asked->overrides, value);
}

static outcome read_dtype(request *asked, const char *value) {
    const string_list names = split_at_commas(value);
    for (size_t i = 0; i < names.count; i++) {
        kiln_dtype dtype;
        if (kiln_dtype_parse(names.items[i], &dtype) != KILN_OK)
            return MISUSE("--dtype %s: %s", value, kiln_last_error());
        asked->dtypes |= KILN_DTYPE_BIT(dtype);
    }
    return DONE;
}

outcome require_one_dtype(const request *asked) {
    if (asked->dtypes & (asked->dtypes - 1))
        return MISUSE("kiln %s takes one --dtype", asked->command);
    return DONE;
}

static outcome read_device(request *asked, const char *value) {
    uint64_t index;
    asked->device = value;
    if (strcmp(value, "cpu") == 0 || strcmp(value, "cuda") == 0 ||
        (strncmp(value, "cuda:", 5) == 0 && is_count(value + 5, &index)))
        return DONE;
    return MISUSE("--device %s: want cuda, cuda:N or cpu", value);
}

static outcome read_cache(request *asked, const char *value) {
    asked->cache = value;
    return DONE;
}

static const struct option {
    const char *name;
    char letter;
    const char *value_name; /* NULL for a switch, which only sets `given` */
    outcome (*read)(request *asked, const char *value);
    const char *help;
} options[OPTION_END] = {
    [OPTION_OUTPUT] = {"output", 'o', "NAME=FILE", read_output,
                       "write an output to x.npy or x.safetensors[:tensor]"},
    [OPTION_SPEC_OUTPUT] = {"output", 'o', "FILE", read_spec_output,
                            "write the winners to this spec (default: SPEC itself)"},
    [OPTION_ALL] = {"all", 0, NULL, NULL, "every built-in op"},
    [OPTION_STAGE] = {"stage", 0, "cuda|ptx", read_stage, "what to print (default: cuda)"},
    [OPTION_ARCH] = {"arch", 0, "ARCH", read_arch, "target sm_90 or the like; needs no GPU"},
    [OPTION_JOBS] = {"jobs", 'j', "N", read_jobs,
                     "compile N kernels at once (default: one a core)"},
    [OPTION_SHARD] = {"shard", 0, "I/N", read_shard, "compile only share I of N of the kernels"},
    [OPTION_PTX_ONLY] = {"ptx-only", 0, NULL, NULL, "keep no cubins: smaller, and slower to load"},
    [OPTION_WORKLOADS_ONLY] = {"workloads-only", 0, NULL, NULL,
                               "compile fast kernels only for the calls that a spec lists"},
    [OPTION_CHECK] = {"check", 0, NULL, NULL,
                      "compile nothing: list the calls that the cache lacks"},
    [OPTION_MAX_SIZE] = {"max-size", 0, "SIZE", read_max_size,
                         "prune the least recently used entries down to 500M or the like"},
    [OPTION_OLDER_THAN] = {"older-than", 0, "AGE", read_older_than,
                           "prune entries that have not been used for 30d or the like"},
    [OPTION_INTO] = {"into", 0, "DIR", read_into, "export each entry to DIR/KEY.ptx"},
    [OPTION_PRETEND] = {"dry-run", 0, NULL, NULL, "list what would be deleted, and delete nothing"},
    [OPTION_SHAPE] = {"shape", 0, "NAME=AxB", read_shape, "an operand's shape; repeatable"},
    [OPTION_WORKLOAD] = {"workload", 0, "JSON", read_workload,
                         "a call, written as in a spec's \"workloads\""},
    [OPTION_SEED] = {"seed", 0, "N", read_seed, "seed of the random data (default: 0)"},
    [OPTION_BUDGET] = {"budget", 0, "SECONDS", read_budget,
                       "the most time for all the workloads (default: 45 for each)"},
    [OPTION_EXHAUSTIVE] = {"exhaustive", 0, NULL, NULL,
                           "try every candidate, with no time limit but --budget"},
    [OPTION_TIMEOUT] = {"timeout", 0, "SECONDS", read_timeout,
                        "take a kernel to hang after so long (default: 10)"},
    [OPTION_COMPILE_TIMEOUT] = {"compile-timeout", 0, "SECONDS", read_compile_timeout,
                                "take a compile to hang after so long (default: 120)"},
    [OPTION_REPORT] = {"report", 0, "FILE.html", read_report, "plot every candidate on one page"},
    [OPTION_DRY_RUN] = {"dry-run", 0, NULL, NULL,
                        "list candidates with registers and spills; time and change nothing"},
    [OPTION_SET] = {"set", 0, "KEY=VALUE", read_set,
                    "override a spec field, such as tile.threads=128; repeatable"},
    [OPTION_DTYPE] = {"dtype", 0, "T", read_dtype, "the call's type, such as bf16, f32 or i32"},
    [OPTION_DEVICE] = {"device", 0, "DEVICE", read_device, "cuda or cuda:N; for run, also cpu"},
    [OPTION_CACHE] = {"cache", 0, "DIR", read_cache,
                      "the kernel cache (default: $KILN_CACHE_DIR, else ~/.cache/kiln)"},
    [OPTION_STRICT] = {"strict", 0, NULL, NULL,
                       "fail rather than run a general kernel for an absent fast one"},
    [OPTION_JSON] = {"json", 0, NULL, NULL, "report as JSON"},
    [OPTION_VERBOSE] = {"verbose", 'v', NULL, NULL, "also log each compile and cache hit"},
    [OPTION_HELP] = {"help", 'h', NULL, NULL, "print this help"},
    [OPTION_VERSION] = {"version", 0, NULL, NULL, "print kiln's version"},
};

const char *option_name(option_id id) { return options[id].name; }

void print_options(unsigned allowed) {
    for (int id = 0; id < OPTION_END; id++) {
        const struct option *option = &options[id];
        if (!(allowed & 1U << id)) continue;
        printf("  %-4s%-19s %s\n", option->letter ? format_string("-%c,", option->letter) : "",
               format_string("--%s %s", option->name, option->value_name ? option->value_name : ""),
               option->help);
    }
}

/* Takes --name, --name=value, -x and -xvalue. OPTION_END when there is no such option. Of two
 * with one name, it is the one that is `allowed`. */
static int find_option(const char *word, unsigned allowed, const char **attached) {
    const bool is_long = word[1] == '-';
    const size_t length = is_long ? strcspn(word, "=") : 2;
    *attached = word[length] ? word + length + is_long : NULL;
    int found = OPTION_END;
    for (int id = 0; id < OPTION_END; id++) {
        const struct option *option = &options[id];
        if (found != OPTION_END && !(allowed & 1U << id)) continue;
        if (is_long ? strlen(option->name) == length - 2 &&
                          strncmp(option->name, word + 2, length - 2) == 0
                    : option->letter == word[1])
            found = id;
    }
    return found;
}

static outcome read_option(char **words, size_t count, size_t *at, unsigned allowed,
                           request *asked) {
    const char *word = words[*at], *value;
    const int id = find_option(word, allowed, &value);
    if (id == OPTION_END) return MISUSE("unknown option %s", word);
    const struct option *option = &options[id];
    if (!(allowed & 1U << id))
        return MISUSE("kiln %s does not take --%s", asked->command, option->name);
    asked->given[id] = true;
    if (!option->read) return value ? MISUSE("%s: --%s takes no value", word, option->name) : DONE;
    if (!value && *at + 1 < count && strncmp(words[*at + 1], "--", 2) != 0) value = words[++*at];
    if (!value) return MISUSE("%s needs a value: %s", word, option->value_name);
    return option->read(asked, value);
}

static bool is_option(const char *word) { return word[0] == '-' && word[1]; }

/* --help and --version are answered whatever else is wrong with the line. */
static bool find_help_or_version(char **words, size_t count, request *asked) {
    for (size_t at = 0; at < count && strcmp(words[at], "--") != 0; at++) {
        const char *value = NULL;
        const int id = is_option(words[at]) ? find_option(words[at], 0, &value) : OPTION_END;
        if (value || (id != OPTION_HELP && id != OPTION_VERSION)) continue;
        asked->given[id] = true;
        return true;
    }
    return false;
}

outcome read_options(char **words, size_t count, unsigned allowed, request *asked) {
    if (find_help_or_version(words, count, asked)) return DONE;
    asked->outputs = allocate(count, sizeof *asked->outputs);
    asked->shapes = allocate(count, sizeof *asked->shapes);
    bool options_ended = false;
    for (size_t at = 0; at < count; at++) {
        if (options_ended || !is_option(words[at]))
            list_add(&asked->words, words[at]);
        else if (strcmp(words[at], "--") == 0)
            options_ended = true;
        else
            TRY(read_option(words, count, &at, allowed, asked));
    }
    if (asked->given[OPTION_ARCH] && asked->given[OPTION_DEVICE])
        return MISUSE("--arch and --device both name the target; give one");
    return DONE;
}
