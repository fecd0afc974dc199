#include "base/text.h"

#include "base/c_locale.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool reserve(text *out, size_t more) {
    if (out->failed) return false;
    if (out->length + more < out->capacity) return true;
    const size_t capacity = 2 * (out->length + more) + 64;
    char *grown = realloc(out->data, capacity);
    out->failed = !grown;
    if (!grown) return false;
    out->data = grown;
    out->capacity = capacity;
    return true;
}

void text_add_bytes(text *out, const void *bytes, size_t length) {
    if (!reserve(out, length)) return;
    if (length) memcpy(out->data + out->length, bytes, length);
    out->length += length;
    out->data[out->length] = '\0';
}

void text_add(text *out, const char *string) { text_add_bytes(out, string, strlen(string)); }

void text_format(text *out, const char *format, ...) {
    char brief[256];
    va_list args;
    va_start(args, format);
    const int length = c_locale_vsnprintf(brief, sizeof brief, format, args);
    va_end(args);
    if (length < 0) out->failed = true;
    if ((size_t)length < sizeof brief) {
        text_add_bytes(out, brief, (size_t)length);
        return;
    }
    if (!reserve(out, (size_t)length)) return;
    va_start(args, format);
    c_locale_vsnprintf(out->data + out->length, (size_t)length + 1, format, args);
    va_end(args);
    out->length += (size_t)length;
}

void text_free(text *out) {
    free(out->data);
    *out = (text){0};
}

double parse_number(const char *digits, char **end) {
    locale_t previous = c_locale_enter();
    const double value = strtod(digits, end);
    uselocale(previous);
    return value;
}

void text_add_number(text *out, double value, bool single_precision) {
    char digits[32];
    locale_t previous = c_locale_enter();
    for (int precision = 6; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (single_precision ? strtof(digits, NULL) == (float)value : strtod(digits, NULL) == value)
            break;
    }
    uselocale(previous);
    text_add(out, digits);
}

enum { LONGEST_SUGGESTED = 64 };

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static bool alike(char a, char b) { return ascii_lower(a) == ascii_lower(b); }

/* Insertions, deletions, changes and swaps of neighbours, ignoring case. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length) {
    size_t rows[3][LONGEST_SUGGESTED + 1] = {{0}};
    for (size_t i = 0; i <= a_length; i++) {
        size_t *row = rows[i % 3], *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                row[j] = i + j;
                continue;
            }
            row[j] = smaller(smaller(above[j], row[j - 1]) + 1,
                             above[j - 1] + !alike(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
                row[j] = smaller(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

/* Drops underscores, and a letter that repeats the one before. Gives the length. */
static size_t squeeze(const char *name, char *squeezed) {
    size_t length = 0;
    for (; *name; name++)
        if (*name != '_' && (length == 0 || !alike(squeezed[length - 1], *name)))
            squeezed[length++] = *name;
    return length;
}

/* Case, underscores, a doubled letter, two letters swapped, or in a long name a letter left out or
 * one too many at the end. Functions that differ in meaning differ in other ways: sin, sinh;
 * erfinv, erfcinv. */
static bool is_slip(const char *typed, const char *known) {
    enum { LONG_NAME = 6 };
    char a[LONGEST_SUGGESTED] = "", b[LONGEST_SUGGESTED] = "";
    const size_t a_length = squeeze(typed, a), b_length = squeeze(known, b);
    const size_t distance = edit_distance(a, a_length, b, b_length);
    if (distance != 1) return distance == 0;
    size_t at = 0;
    while (at < smaller(a_length, b_length) && alike(a[at], b[at])) at++;
    if (a_length == b_length)
        return at + 1 < a_length && alike(a[at], b[at + 1]) && alike(a[at + 1], b[at]);
    if (a_length > b_length) return at == b_length && at >= LONG_NAME && !is_digit(a[at]);
    return b_length >= LONG_NAME && at > 0 && !(b[at] >= '0' && b[at] <= '9');
}

void suggestion_offer(suggestion *guess, const char *known) {
    const size_t typed_length = strlen(guess->typed), known_length = strlen(known);
    if (typed_length > LONGEST_SUGGESTED || known_length > LONGEST_SUGGESTED) return;
    const size_t distance = edit_distance(guess->typed, typed_length, known, known_length);
    const bool near = guess->slips_only
                          ? is_slip(guess->typed, known)
                          : distance <= (typed_length + 2) / 3 && distance < known_length;
    if (near && (!guess->best || distance < guess->distance)) {
        guess->best = known;
        guess->distance = distance;
    }
}

bool suggestion_append(const suggestion *guess) {
    if (guess->best) error_append("; did you mean \"%s\"?", guess->best);
    return guess->best != NULL;
}

void error_append_choices(const char *typed, const char *const *known) {
    suggestion guess = {.typed = typed};
    for (size_t i = 0; known[i]; i++) suggestion_offer(&guess, known[i]);
    if (suggestion_append(&guess)) return;
    for (size_t i = 0; known[i]; i++) error_append("%s%s", i ? ", " : "; known: ", known[i]);
}

int name_index(const char *name, const char *const *names) {
    for (int i = 0; names[i]; i++)
        if (strcmp(name, names[i]) == 0) return i;
    return -1;
}

size_t utf8_length(const char *at) {
    const unsigned char lead = (unsigned char)at[0];
    if (lead < 0x80) return 1;
    if (lead < 0xc2 || lead > 0xf4) return 0;
    const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    uint32_t code = lead & (0xffU >> (length + 1));
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    const uint32_t least = length == 4 ? 0x10000 : length == 3 ? 0x800 : 0x80;
    return code >= least && code <= 0x10ffff && code >> 11 != 0x1b ? length : 0;
}
