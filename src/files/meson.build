sources += files(
  'destination.c',
  'format.c',
  'npy.c',
  'reader.c',
  'safetensors.c',
  'stored.c',
)
