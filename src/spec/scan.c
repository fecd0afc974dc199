#include "spec/scan.h"

#include "base/text.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef struct scanner {
    const char *start, *at, *end;
    json_range *ranges;
    size_t count;
} scanner;

#define REFUSE(...) FAIL(KILN_ERROR_SPEC, __VA_ARGS__)

/* What people paste or type where JSON wants something else. */
static const struct {
    const char *typed, *problem;
} slips[] = {
    {"//", "JSON has no comments; use \"description\""},
    {"/*", "JSON has no comments; use \"description\""},
    {"#", "JSON has no comments; use \"description\""},
    {"'", "a single quote: JSON strings take double quotes"},
    {"\xe2\x80\x9c", "a curly quote: JSON strings take straight double quotes"},
    {"\xe2\x80\x9d", "a curly quote: JSON strings take straight double quotes"},
    {"\xe2\x80\x9e", "a curly quote: JSON strings take straight double quotes"},
    {"\xc2\xa0", "a non-breaking space: use an ordinary one"},
    {"```", "a Markdown fence: keep only the JSON between the fences"},
    {"True", "write true in lower case"},
    {"False", "write false in lower case"},
    {"None", "write null for None"},
    {"NaN", "JSON has no NaN; write \"nan\" in quotes"},
    {"Infinity", "JSON has no Infinity; write \"inf\" in quotes"},
    {"-Infinity", "JSON has no Infinity; write \"-inf\" in quotes"},
};

static bool looking_at(const scanner *in, const char *word) {
    return strncmp(in->at, word, strlen(word)) == 0;
}

static void skip_space(scanner *in) { in->at += strspn(in->at, " \t\r\n"); }

static bool take(scanner *in, char symbol) {
    skip_space(in);
    if (*in->at != symbol) return false;
    in->at++;
    return true;
}

static kiln_status unexpected(const scanner *in, const char *wanted) {
    if (in->at == in->end) return REFUSE("the text ends early: want %s", wanted);
    for (size_t i = 0; i < COUNT_OF(slips); i++)
        if (looking_at(in, slips[i].typed)) return REFUSE("%s", slips[i].problem);
    const unsigned char byte = (unsigned char)*in->at;
    if (byte < ' ' || byte > '~') return REFUSE("got the byte 0x%02x, want %s", byte, wanted);
    return REFUSE("got '%c', want %s", byte, wanted);
}

/* The value of \uXXXX at `at`, or -1. */
static long code_unit(const char *at) {
    char digits[5] = "";
    if (strncmp(at, "\\u", 2) != 0 || strnlen(at + 2, 4) < 4) return -1;
    memcpy(digits, at + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

/* The typed length of the escape at `at`, or 0 if it is bad; and the bytes it stands for. */
static size_t escape_length(const char *at, size_t *decoded) {
    *decoded = 1;
    if (at[1] != '\0' && strchr("\"\\/bfnrt", at[1])) return 2;
    const long unit = code_unit(at);
    if (unit <= 0 || unit >> 10 == 0x37) return 0;
    *decoded = unit < 0x80 ? 1 : unit < 0x800 ? 2 : 3;
    if (unit >> 10 != 0x36) return 6;
    *decoded = 4;
    const long second = code_unit(at + 6);
    return second > 0 && second >> 10 == 0x37 ? 12 : 0;
}

static kiln_status bad_escape(const char *at) {
    const long unit = code_unit(at);
    if (unit == 0) return REFUSE("a string cannot hold a NUL: remove the \\u0000");
    if (unit > 0) return REFUSE("%.6s is half of a surrogate pair, and has no other half", at);
    return REFUSE("a bad escape: write a backslash as \\\\");
}

static kiln_status scan_string(scanner *in) {
    for (in->at++; *in->at != '"';) {
        size_t length, decoded;
        if (in->at == in->end || *in->at == '\n' || *in->at == '\r')
            return REFUSE("the string has no closing quote on its line");
        if ((unsigned char)*in->at < ' ')
            return REFUSE("a control character in a string: write a tab as \\t");
        if (*in->at == '\\') {
            length = escape_length(in->at, &decoded);
            if (length == 0) return bad_escape(in->at);
        } else {
            length = utf8_length(in->at);
            if (length == 0) return REFUSE("the text is not UTF-8; save it as UTF-8");
        }
        in->at += length;
    }
    in->at++;
    return KILN_OK;
}

static bool take_digits(scanner *in) {
    const size_t count = strspn(in->at, "0123456789");
    in->at += count;
    return count > 0;
}

static kiln_status scan_number(scanner *in) {
    enum { LONGEST = 63 }; /* what cJSON reads */
    const char *const start = in->at;
    in->at += *in->at == '-';
    const char *const first = in->at;
    if (!take_digits(in)) {
        in->at = start;
        return unexpected(in, "a value");
    }
    if (*first == '0' && in->at > first + 1) {
        in->at = first;
        return REFUSE("a JSON number cannot start with an extra 0");
    }
    if (*in->at == '.') {
        in->at++;
        if (!take_digits(in)) return unexpected(in, "a digit after the point");
    }
    if (*in->at == 'e' || *in->at == 'E') {
        in->at += in->at[1] == '+' || in->at[1] == '-' ? 2 : 1;
        if (!take_digits(in)) return unexpected(in, "the exponent's digits");
    }
    if (in->at - start <= LONGEST) return KILN_OK;
    in->at = start;
    return REFUSE("a number has at most %d characters", LONGEST);
}

static kiln_status scan_value(scanner *in, const char *key, int depth);

static kiln_status scan_member(scanner *in, int depth) {
    skip_space(in);
    const char *const key = in->at;
    if (*key != '"') return unexpected(in, "a key in double quotes");
    TRY(scan_string(in));
    if (!take(in, ':')) return unexpected(in, "':'");
    return scan_value(in, key, depth);
}

static kiln_status scan_container(scanner *in, int depth) {
    if (depth > MAX_JSON_DEPTH) return REFUSE("nesting passes the limit of %d", MAX_JSON_DEPTH);
    const bool object = *in->at++ == '{';
    const char closer = object ? '}' : ']';
    if (take(in, closer)) return KILN_OK;
    for (int members = 1;; members++) {
        if (object && members > MAX_JSON_KEYS)
            return REFUSE("an object passes the limit of %d keys", MAX_JSON_KEYS);
        TRY(object ? scan_member(in, depth) : scan_value(in, NULL, depth));
        if (take(in, closer)) return KILN_OK;
        if (!take(in, ',')) return unexpected(in, object ? "',' or '}'" : "',' or ']'");
        const char *const comma = in->at - 1;
        if (take(in, closer)) {
            in->at = comma;
            return REFUSE("a trailing comma: JSON allows none before '%c'", closer);
        }
    }
}

static kiln_status scan_bare_value(scanner *in, int depth) {
    if (*in->at == '{' || *in->at == '[') return scan_container(in, depth + 1);
    if (*in->at == '"') return scan_string(in);
    static const char *const words[] = {"true", "false", "null"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (!looking_at(in, words[i])) continue;
        in->at += strlen(words[i]);
        return KILN_OK;
    }
    return scan_number(in);
}

static kiln_status scan_value(scanner *in, const char *key, int depth) {
    skip_space(in);
    const char *const start = in->at;
    const size_t index = in->count++;
    TRY(scan_bare_value(in, depth));
    if (in->ranges)
        in->ranges[index] =
            (json_range){(uint32_t)((key ? key : start) - in->start), (uint32_t)(start - in->start),
                         (uint32_t)(in->at - in->start)};
    return KILN_OK;
}

static kiln_status scan_document(scanner *in) {
    const bool wide = in->end - in->at >= 2 && (in->at[0] == '\0') != (in->at[1] == '\0');
    if (wide || looking_at(in, "\xff\xfe") || looking_at(in, "\xfe\xff"))
        return REFUSE("the text is UTF-16; save it as UTF-8");
    skip_space(in);
    if (in->at == in->end) return REFUSE("there is no JSON: the text is empty");
    TRY(scan_value(in, NULL, 0));
    skip_space(in);
    return in->at == in->end ? KILN_OK : unexpected(in, "nothing after the JSON");
}

kiln_status json_scan(const char *json, size_t length, json_range *ranges, size_t *count,
                      size_t *offset) {
    scanner in = {.start = json, .at = json, .end = json + length, .ranges = ranges};
    const kiln_status status = scan_document(&in);
    *count = in.count;
    *offset = (size_t)(in.at - json);
    return status;
}

size_t json_string_offset(const char *json, size_t start, size_t index) {
    size_t at = start + 1;
    for (size_t done = 0, decoded; done < index; done += decoded) {
        decoded = 1;
        at += json[at] == '\\' ? escape_length(json + at, &decoded) : 1;
    }
    return at;
}
