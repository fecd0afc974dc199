/* Requests and answers as JSON Lines. A bad request gets an error, and the others go on. */
#include "engine.h"

#include <cJSON.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <float.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { READ_BYTES = 1 << 16, LONGEST_KEY = 64 };

static struct {
    const char *path;
    int file;
    bool ended;
    char *bytes; /* those from `start` to `end` are not yet taken */
    size_t start, end, room;
    int64_t line;
    const settings *defaults;
    int64_t vocabulary, context;
    int64_t answers, errors;
} in;

/* ---- Lines ---- */

/* False if it would have to wait. */
static bool read_more(bool wait) {
    if (poll(&(struct pollfd){.fd = in.file, .events = POLLIN}, 1, wait ? -1 : 0) == 0)
        return false;
    memmove(in.bytes, in.bytes + in.start, in.end - in.start);
    in.end -= in.start;
    in.start = 0;
    if (in.room - in.end <= READ_BYTES) in.bytes = realloc(in.bytes, in.room *= 2);
    if (!in.bytes) quit("out of memory");
    const ssize_t count = read(in.file, in.bytes + in.end, READ_BYTES);
    if (count < 0 && errno != EINTR && errno != EAGAIN)
        quit("cannot read %s: %s", in.path, strerror(errno));
    if (count > 0) in.end += (size_t)count;
    in.ended = count == 0;
    if (in.ended && in.end > 0) in.bytes[in.end++] = '\n';
    return true;
}

/* Half a line in a pipe must not hold up the running requests, so this cannot be getline. */
static char *take_line(bool wait, size_t *length) {
    char *end;
    while (!(end = memchr(in.bytes + in.start, '\n', in.end - in.start)))
        if (in.ended || !read_more(wait)) return NULL;
    char *line = in.bytes + in.start;
    *end = '\0';
    *length = (size_t)(end - line);
    in.start += *length + 1;
    in.line++;
    return line;
}

/* ---- Requests ---- */

typedef enum kind { FLAG, WHOLE, REAL } kind;

static const struct setting {
    const char *key;
    kind kind;
    size_t offset;
    double least, most;
} known[] = {
    {"max_tokens", WHOLE, offsetof(settings, max_tokens), 0, MOST_TOKENS},
    {"seed", WHOLE, offsetof(settings, seed), 1 - 0x1p53, 0x1p53 - 1}, /* what JSON holds exactly */
    {"temperature", REAL, offsetof(settings, temperature), 0, 1e6},
    {"top_k", WHOLE, offsetof(settings, top_k), -1, INT32_MAX},
    {"top_p", REAL, offsetof(settings, top_p), 0, 1},
    {"min_p", REAL, offsetof(settings, min_p), 0, 1},
    {"ignore_eos", FLAG, offsetof(settings, ignore_eos), 0, 0},
    {"stream", FLAG, offsetof(settings, stream), 0, 0},
    {"perplexity", FLAG, offsetof(settings, perplexity), 0, 0},
};

static const text no_problem;

static bool is_whole(double value, double least, double most) {
    return value >= least && value <= most && value == floor(value);
}

text change_setting(settings *asked, const char *key, const cJSON *item) {
    const struct setting *each = known, *end = known + sizeof known / sizeof *known;
    while (each < end && strcmp(key, each->key) != 0) each++;
    if (each == end) return format_text("a request has no such key");
    void *to = (char *)asked + each->offset;
    const double value = cJSON_GetNumberValue(item);
    if (each->kind == FLAG && cJSON_IsBool(item))
        *(bool *)to = cJSON_IsTrue(item);
    else if (each->kind == WHOLE && is_whole(value, each->least, each->most))
        *(int64_t *)to = (int64_t)value;
    else if (each->kind == REAL && value >= each->least && value <= each->most)
        *(double *)to = value;
    else if (each->kind == FLAG)
        return format_text("want true or false");
    else
        return format_text("want a %snumber from %.0f to %.0f", each->kind == WHOLE ? "whole " : "",
                           each->least, each->most);
    return no_problem;
}

static text check_ids(const cJSON *list, const char *key) {
    if (!cJSON_IsArray(list))
        return format_text("\"%s\": want a list of token ids, such as text.py makes", key);
    int place = 0;
    for (const cJSON *id = list->child; id; id = id->next, place++)
        if (!is_whole(cJSON_GetNumberValue(id), 0, (double)(in.vocabulary - 1)))
            return format_text("\"%s\"[%d]: want a whole number from 0 to %" PRId64, key, place,
                               in.vocabulary - 1);
    return no_problem;
}

static void copy_ids(const cJSON *list, int32_t *to) {
    for (const cJSON *id = list ? list->child : NULL; id; id = id->next) *to++ = id->valueint;
}

static text read_settings(const cJSON *object, settings *asked) {
    for (const cJSON *item = object->child; item; item = item->next) {
        const char *key = item->string;
        if (strlen(key) > LONGEST_KEY) return format_text("a request has no key so long");
        if (cJSON_GetObjectItemCaseSensitive(object, key) != item)
            return format_text("\"%s\" is there twice", key);
        if (cJSON_IsNull(item) || strcmp(key, "id") == 0) continue;
        const bool has_ids = strcmp(key, "prompt") == 0 || strcmp(key, "stop_token_ids") == 0;
        const text problem = has_ids ? check_ids(item, key) : change_setting(asked, key, item);
        if (*problem.text) return has_ids ? problem : format_text("\"%s\": %s", key, problem.text);
    }
    return no_problem;
}

static text read_request(const cJSON *object, request **made) {
    settings asked = *in.defaults;
    const text problem = read_settings(object, &asked);
    if (*problem.text) return problem;
    const cJSON *prompt = field(object, "prompt"), *stops = field(object, "stop_token_ids");
    const int length = cJSON_GetArraySize(prompt);
    if (length < 1 + asked.perplexity)
        return format_text("want a \"prompt\" of at least %s",
                           asked.perplexity ? "two tokens, for a perplexity" : "one token");
    if (length + asked.max_tokens > in.context)
        return format_text("its %d tokens and %" PRId64 " new ones pass the %" PRId64
                           " that --context and --cache-tokens allow",
                           length, asked.max_tokens, in.context);
    request *self = *made = new_request(&asked, length);
    copy_ids(prompt, self->tokens);
    self->stop_count = cJSON_GetArraySize(stops);
    self->stops = allocate((size_t)self->stop_count, sizeof *self->stops);
    copy_ids(stops, self->stops);
    return no_problem;
}

/* Ids as text.py prints them. */
static cJSON *parse_bare_ids(const char *line) {
    cJSON *list = cJSON_CreateArray();
    for (char *rest; *(line += strspn(line, ", \t\r")); line = rest)
        cJSON_AddItemToArray(list, cJSON_CreateNumber(strtod(line, &rest)));
    return list;
}

/* A line of ids, bare or in brackets, is a prompt. NULL for a line that cannot be read. */
static cJSON *parse_line(const char *line, size_t length) {
    if (strlen(line) != length || mbstowcs(NULL, line, 0) == (size_t)-1) return NULL;
    /* An indented number is part of some JSON that spans lines. */
    const size_t digits = isdigit((unsigned char)*line) ? strspn(line, "0123456789, \t") : 0;
    const bool bare = digits + (line[digits] == '\r') == length;
    cJSON *parsed = bare ? parse_bare_ids(line) : cJSON_ParseWithOpts(line, NULL, true);
    if (!cJSON_IsArray(parsed)) return parsed;
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToObject(object, "prompt", parsed);
    return object;
}

/* ---- Answers ---- */

static void print_error(const char *id, const char *error) {
    cJSON *string = cJSON_CreateString(error);
    char *quoted = cJSON_PrintUnformatted(string);
    if (!quoted) quit("out of memory");
    printf("{\"id\": %s, \"error\": %s}\n", id, quoted);
    flush_output();
    free(quoted);
    cJSON_Delete(string);
    in.answers++, in.errors++;
}

static void print_token(const request *from, int64_t sequence) {
    (void)sequence;
    if (from->asked.stream)
        printf("{\"id\": %s, \"token\": %d}\n", from->id, from->tokens[from->length - 1]);
}

static void print_answer(const request *done, const char *reason, const char *error) {
    if (error) {
        print_error(done->id, error);
        return;
    }
    printf("{\"id\": %s, \"tokens\": [", done->id);
    for (int64_t i = done->prompt_length; i < done->length; i++)
        printf("%s%d", i > done->prompt_length ? ", " : "", done->tokens[i]);
    printf("], \"finish_reason\": \"%s\"", reason);
    if (done->asked.perplexity)
        printf(", \"perplexity\": %.7g", fmin(perplexity_of(done), DBL_MAX));
    puts("}");
    in.answers++;
}

/* NULL for a bad one, which has then had its answer. */
static request *parse_request(const char *line, size_t length) {
    cJSON *object = parse_line(line, length);
    request *made = NULL;
    text problem = format_text("want a JSON object or token ids, on one line and in UTF-8");
    const cJSON *given = field(object, "id");
    const double number = cJSON_GetNumberValue(given);
    const bool counts = is_whole(number, 1 - 0x1p53, 0x1p53 - 1);
    char *id = cJSON_IsString(given)
                   ? cJSON_PrintUnformatted(given)
                   : strdup(format_text("%" PRId64, counts ? (int64_t)number : in.line).text);
    if (!id) quit("out of memory");
    if (given && !counts && !cJSON_IsString(given))
        problem = format_text("\"id\": want a string, or a whole number under 2^53");
    else if (cJSON_IsObject(object))
        problem = read_request(object, &made);
    cJSON_Delete(object);
    if (made) {
        made->id = id;
    } else {
        print_error(id, format_text("line %" PRId64 ": %s", in.line, problem.text).text);
        free(id);
    }
    return made;
}

static request *next_request(bool wait) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    size_t length;
    for (const char *line; (line = take_line(wait, &length));) {
        const size_t mark = strncmp(line, byte_order_mark, 3) == 0 ? 3 : 0;
        if (mark + strspn(line + mark, " \t\r") == length) continue;
        request *made = parse_request(line + mark, length - mark);
        if (made) return made;
    }
    return NULL;
}

void open_requests(const char *path) {
    setlocale(LC_CTYPE, "C.UTF-8"); /* for mbstowcs, which checks each line */
    in.path = path;
    in.file = strcmp(path, "-") == 0 ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    if (in.file < 0) quit("cannot read %s: %s", path, strerror(errno));
    in.room = 2 * (size_t)READ_BYTES;
    in.bytes = allocate(in.room, 1);
}

client requests_client(const settings *defaults, const model *m, const limits *most) {
    in.defaults = defaults;
    in.vocabulary = m->vocabulary;
    in.context = most->context;
    return (client){next_request, print_token, print_answer};
}

void count_answers(int64_t *all, int64_t *failed) { *all = in.answers, *failed = in.errors; }
