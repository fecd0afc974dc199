sources += files(
  'cache_files.c',
  'context.c',
  'helpers.c',
  'inspect.c',
  'kernel.c',
  'launch.c',
  'op.c',
  'precompile.c',
  'resolve.c',
  'sized.c',
  'system.c',
  'workload.c',
)
