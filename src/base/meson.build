sources += files(
  'arena.c',
  'dtype.c',
  'embedded.c',
  'error.c',
  'file.c',
  'hash.c',
  'json_tree.c',
  'log.c',
  'overlap.c',
  'tensor.c',
  'text.c',
  'view.c',
)
