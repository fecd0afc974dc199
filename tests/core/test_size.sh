#!/usr/bin/env bash
# usage: test_size.sh SHARED_LIBRARY
# Stripped, with every template and built-in spec in it, the library takes at most 1.5 MB.
set -euo pipefail
stripped=$(mktemp)
trap 'rm -f "$stripped"' EXIT
strip -o "$stripped" "$1"
bytes=$(stat -c %s "$stripped")
echo "$bytes bytes"
((bytes <= 1500000))
