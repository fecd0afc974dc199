sources += files(
  'evaluate.c',
  'function.c',
  'parse.c',
  'print.c',
)
