sources += files(
  'cache.c',
  'entry.c',
  'nvrtc.c',
  'source.c',
  'template.c',
)
