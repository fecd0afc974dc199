#!/usr/bin/env bash
# usage: test_symbols.sh HEADER_FOLDER SHARED_LIBRARY STATIC_LIBRARY
# Both libraries export what the headers declare and nothing else, link no CUDA library, and call
# nothing that exits, aborts or prints.
set -euo pipefail
headers=$1 shared=$2 static=$3

names() { nm --format=posix "$@" | awk 'NF > 1 { sub(/@.*/, "", $1); print $1 }' | sort -u; }
exports() { names --defined-only --extern-only "$@" | sed '/^__odr_asan/d'; }

declared=$(sed -n 's/^KILN_API[^(]*[ *]\(kiln_[a-z0-9_]*\)(.*/\1/p' "$headers"/*.h | sort -u)
diff <(echo "$declared") <(exports --dynamic "$shared")
diff <(echo "$declared") <(exports "$static")

imports=$(names --undefined-only --dynamic "$shared")
grep -qx dlopen <<<"$imports"
forbidden='_?exit|abort|__assert_fail|(__)?v?printf(_chk)?|puts|perror|stdout|stderr|cu[A-Z].*|nvrtc.*'
if grep -Ex "$forbidden" <<<"$imports"; then
    echo 'the library must not use these'
    exit 1
fi
