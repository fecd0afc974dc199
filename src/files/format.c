#include "files/format.h"

#include "base/error.h"

#include <string.h>

#define PICKLE "a Python pickle, such as an old PyTorch checkpoint"
#define SAVE_AGAIN "save the tensors with numpy.save or as safetensors"

/* What people pass in place of a tensor file. */
static const struct impostor {
    const char *start, *what, *remedy;
} impostors[] = {
    {"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"},
    {"PK\x03\x04", "a zip archive, such as a .npz file or a PyTorch .pt checkpoint", SAVE_AGAIN},
    {"PK\x05\x06", "an empty zip archive, such as a .npz file", SAVE_AGAIN},
    {"\x80\x02", PICKLE, SAVE_AGAIN},
    {"\x80\x03", PICKLE, SAVE_AGAIN},
    {"\x80\x04", PICKLE, SAVE_AGAIN},
    {"\x80\x05", PICKLE, SAVE_AGAIN},
    {"\x89HDF", "an HDF5 file", SAVE_AGAIN},
    {"GGUF", "a GGUF file", SAVE_AGAIN},
    {"\x1f\x8b", "compressed with gzip", "unpack it first"},
    {"<!DOCTYPE", "a web page", "download the raw file"},
    {"<!doctype", "a web page", "download the raw file"},
};

static bool starts_with(const char *bytes, size_t length, const char *start) {
    return length >= strlen(start) && memcmp(bytes, start, strlen(start)) == 0;
}

/* Safetensors has no magic number: eight bytes give the length of the JSON object that follows.
 * No text has a zero byte, and the top byte of any length that a disk can hold is one. */
static bool looks_like_safetensors(const char *bytes, size_t length) {
    if (length <= 8 || bytes[7] != 0) return false;
    size_t at = 8;
    while (at + 1 < length && bytes[at] == ' ') at++;
    return bytes[at] == '{';
}

kiln_status format_identify(const char *bytes, size_t length, format_reader **reader) {
    if (length == 0) return FAIL(KILN_ERROR_FILE, "the file is empty");
    *reader = starts_with(bytes, length, NPY_MAGIC) ? npy_read : safetensors_read;
    /* Before the impostors, since a header's length can begin with the same bytes as they do. */
    if (*reader == npy_read || looks_like_safetensors(bytes, length)) return KILN_OK;
    for (size_t i = 0; i < COUNT_OF(impostors); i++)
        if (starts_with(bytes, length, impostors[i].start))
            return FAIL(KILN_ERROR_FILE, "this is %s, not a .npy or safetensors file; %s",
                        impostors[i].what, impostors[i].remedy);
    if (length <= 8)
        return FAIL(KILN_ERROR_FILE,
                    "truncated, or not a .npy or safetensors file: it has only %zu bytes", length);
    return FAIL(KILN_ERROR_FILE, "not a .npy or safetensors file");
}
