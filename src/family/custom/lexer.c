#include "family/custom/lexer.h"

#include "base/text.h"

#include <string.h>

bool span_is(span piece, const char *word) {
    return strlen(word) == piece.length && memcmp(piece.start, word, piece.length) == 0;
}

static bool continues_name(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || is_digit(c) || c == '_' ||
           (unsigned char)c >= 0x80;
}

span lexer_name_at(const char *at) {
    size_t length = 0;
    while (!is_digit(*at) && continues_name(at[length])) length++;
    return (span){at, length};
}

/* Stops at `closer` or at the end of the line, whichever comes first without a backslash. */
static const char *skip_until(const char *at, char closer) {
    while (*at && *at != closer && *at != '\n') at += at[0] == '\\' && at[1] ? 2 : 1;
    return at;
}

/* Blanks, comments and spliced line ends, but no true line end. */
static const char *skip_blanks(const char *at) {
    for (;;) {
        at += strspn(at, " \t\v\f");
        if (at[0] == '\\' && at[1] == '\n') {
            at += 2;
        } else if (at[0] == '/' && at[1] == '*') {
            const char *end = strstr(at + 2, "*/");
            at = end ? end + 2 : at + strlen(at);
        } else {
            return at[0] == '/' && at[1] == '/' ? skip_until(at, '\n') : at;
        }
    }
}

/* `at` is the quote of R"tag(...)tag". */
static const char *skip_raw_string(const char *at) {
    const char *tag = at + 1;
    const size_t length = strcspn(tag, "(\n");
    for (at = tag + length; (at = strchr(at, ')')); at++)
        if (strncmp(at + 1, tag, length) == 0 && at[1 + length] == '"') return at + length + 2;
    return tag + strlen(tag);
}

/* `at` is neither a blank nor the end. */
static const char *skip_token(const char *at) {
    if (*at == '"' || *at == '\'') {
        const char *end = skip_until(at + 1, *at);
        return end + (*end == *at);
    }
    if (is_digit(*at)) { /* 1'000 holds no character literal */
        while (continues_name(*at) || (*at == '\'' && continues_name(at[1]))) at++;
        return at;
    }
    const span name = lexer_name_at(at);
    if (name.length == 0) return at + 1;
    at += name.length;
    const bool raw = span_is(name, "R") || span_is(name, "LR") || span_is(name, "uR") ||
                     span_is(name, "UR") || span_is(name, "u8R");
    return raw && *at == '"' ? skip_raw_string(at) : at;
}

static const char *skip_line(const char *at) {
    for (at = skip_blanks(at); *at && *at != '\n';) at = skip_blanks(skip_token(at));
    return at + (*at == '\n');
}

static span argument_at(const char *at) {
    if (*at != '"' && *at != '<') return lexer_name_at(at);
    const size_t length = 1 + strcspn(at + 1, *at == '"' ? "\"\n" : ">\n");
    return (span){at, at[length] && at[length] != '\n' ? length + 1 : 0};
}

bool lexer_next_directive(const char *from, directive *found) {
    const char *at = skip_blanks(from);
    while (*at && *at != '#') at = skip_blanks(skip_line(at));
    if (!*at) return false;
    found->start = at;
    found->name = lexer_name_at(skip_blanks(at + 1));
    found->argument = argument_at(skip_blanks(found->name.start + found->name.length));
    found->end = skip_line(found->argument.start + found->argument.length);
    return true;
}

bool lexer_has_name(const char *source, span name) {
    for (const char *at = skip_blanks(source); *at; at = skip_blanks(skip_token(at)))
        if (lexer_name_at(at).length == name.length && memcmp(at, name.start, name.length) == 0)
            return true;
    return false;
}
