sources += files(
  'document.c',
  'json.c',
  'load.c',
  'operands.c',
  'scan.c',
  'spec.c',
  'splice.c',
  'tile.c',
  'workload.c',
)
