/* Numbers and tensors as text. */
#include "cli.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_SHOWN = 1000, /* elements of a tensor that is printed whole */
    EDGE = 3,          /* indices shown at each end of an axis of a larger one */
    LINE_WIDTH = 100,
    MOST_EMPTY_LISTS = 1000000
};

typedef struct digits {
    char text[48];
} digits;

/* One element of any dtype as any other. */
static void convert_element(kiln_dtype from, const void *source, kiln_dtype to, void *target) {
    kiln_tensor_convert(&(kiln_tensor){.data = (void *)source, .dtype = from},
                        &(kiln_tensor){.data = target, .dtype = to});
}

static bool reads_back_as(const char *text, kiln_dtype dtype, const void *element) {
    const double value = strtod(text, NULL);
    uint64_t rounded;
    convert_element(KILN_F64, &value, dtype, &rounded);
    return memcmp(&rounded, element, kiln_dtype_size(dtype)) == 0;
}

static digits floating_digits(kiln_dtype dtype, const void *element, bool json) {
    digits number;
    double value;
    convert_element(dtype, element, KILN_F64, &value);
    if (!isfinite(value)) {
        const char *name = isnan(value) ? "nan" : (value < 0 ? "-inf" : "inf");
        snprintf(number.text, sizeof number.text, json ? "\"%s\"" : "%s", name);
        return number;
    }
    /* Searches for the fewest decimals: once some are enough, so are more. 16 always are. */
    int fewest = 0;
    for (int enough = 16; fewest < enough;) {
        const int middle = (fewest + enough) / 2;
        snprintf(number.text, sizeof number.text, "%.*e", middle, value);
        if (reads_back_as(number.text, dtype, element))
            enough = middle;
        else
            fewest = middle + 1;
    }
    snprintf(number.text, sizeof number.text, "%.*e", fewest, value);
    const int exponent = (int)strtol(strchr(number.text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16) {
        /* A whole number shows its own digits: 65504.0, though 65500 reads back the same. */
        if (value != trunc(value)) value = strtod(number.text, NULL);
        snprintf(number.text, sizeof number.text, "%.*f", fewest > exponent ? fewest - exponent : 1,
                 value);
    }
    return number;
}

static digits element_digits(const kiln_tensor *tensor, int64_t offset, bool json) {
    const char *element =
        (const char *)tensor->data + (size_t)offset * kiln_dtype_size(tensor->dtype);
    if (kiln_dtype_is_floating(tensor->dtype)) return floating_digits(tensor->dtype, element, json);
    digits number;
    int64_t value;
    convert_element(tensor->dtype, element, KILN_I64, &value);
    snprintf(number.text, sizeof number.text, "%" PRId64, value);
    return number;
}

const char *number_text(double value, bool json) {
    return format_string("%s", floating_digits(KILN_F64, &value, json).text);
}

typedef struct layout {
    const kiln_tensor *tensor;
    bool elided;
    int width, column; /* of the widest element shown; where the line has reached */
} layout;

static bool skips_after(const layout *page, int axis, int64_t index) {
    return page->elided && index == EDGE - 1 && page->tensor->shape[axis] > 2 * EDGE;
}

static int64_t next_shown(const layout *page, int axis, int64_t index) {
    return skips_after(page, axis, index) ? page->tensor->shape[axis] - EDGE : index + 1;
}

static void measure_axis(layout *page, int axis, int64_t offset) {
    const kiln_tensor *tensor = page->tensor;
    if (axis == tensor->rank) {
        const int width = (int)strlen(element_digits(tensor, offset, false).text);
        if (width > page->width) page->width = width;
        return;
    }
    for (int64_t i = 0; i < tensor->shape[axis]; i = next_shown(page, axis, i))
        measure_axis(page, axis + 1, offset + i * tensor->strides[axis]);
}

/* Rows wrap, each starts a line, and a blank line parts anything larger. */
static void separate(layout *page, int axis) {
    const int rank = page->tensor->rank;
    if (axis == rank - 1 && page->column + 2 + page->width + rank <= LINE_WIDTH) {
        page->column += printf(", ");
        return;
    }
    printf(",\n%s", axis < rank - 2 ? "\n" : "");
    page->column = printf("%*s", axis + 1, "");
}

static void print_axis(layout *page, int axis, int64_t offset) {
    const kiln_tensor *tensor = page->tensor;
    if (axis == tensor->rank) {
        page->column += printf("%*s", page->width, element_digits(tensor, offset, false).text);
        return;
    }
    page->column += printf("[");
    for (int64_t i = 0; i < tensor->shape[axis]; i = next_shown(page, axis, i)) {
        if (i > 0) separate(page, axis);
        print_axis(page, axis + 1, offset + i * tensor->strides[axis]);
        if (!skips_after(page, axis, i)) continue;
        separate(page, axis);
        page->column += printf("...");
    }
    putchar(']');
}

void print_tensor(const kiln_tensor *tensor) {
    const int64_t count = kiln_tensor_count(tensor);
    if (count == 0) {
        puts("[]");
        return;
    }
    layout page = {.tensor = tensor, .elided = count > MOST_SHOWN};
    measure_axis(&page, 0, 0);
    print_axis(&page, 0, 0);
    putchar('\n');
}

static void write_json_axis(FILE *stream, const kiln_tensor *tensor, int axis, int64_t offset) {
    if (axis == tensor->rank) {
        fputs(element_digits(tensor, offset, true).text, stream);
        return;
    }
    fputc('[', stream);
    for (int64_t i = 0; i < tensor->shape[axis]; i++) {
        if (i > 0) fputc(',', stream);
        write_json_axis(stream, tensor, axis + 1, offset + i * tensor->strides[axis]);
    }
    fputc(']', stream);
}

/* An empty tensor takes no memory however long its other axes are, but its lists would. */
static bool has_too_many_empty_lists(const kiln_tensor *tensor) {
    double lists = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] == 0) return lists > MOST_EMPTY_LISTS;
        lists *= (double)tensor->shape[axis];
    }
    return false;
}

const char *tensor_json(const kiln_tensor *tensor) {
    if (has_too_many_empty_lists(tensor)) return "[]";
    memory_file json;
    memory_file_open(&json);
    write_json_axis(json.stream, tensor, 0, 0);
    return memory_file_close(&json);
}
