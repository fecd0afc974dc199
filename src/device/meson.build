sources += files(
  'cpu.c',
  'cuda.c',
  'device.c',
  'driver.c',
  'host.c',
)
