/* Telling file formats apart, and the reader of each. Messages do not name the file. */
#pragma once

#include "files/stored.h"

#define NPY_MAGIC "\x93NUMPY"

/* Fills a zeroed catalog, whose pool the caller frees even after a failure. */
typedef kiln_status format_reader(const char *bytes, size_t length, catalog *found);

format_reader npy_read, safetensors_read;

enum { FORMAT_TELLING_BYTES = 64 };

/* From at least the first FORMAT_TELLING_BYTES of a file, or all of a shorter one. */
kiln_status format_identify(const char *bytes, size_t length, format_reader **reader);
