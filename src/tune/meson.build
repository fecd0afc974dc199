sources += files(
  'compilers.c',
  'data.c',
  'order.c',
  'output.c',
  'probe.c',
  'race.c',
  'space.c',
  'stopwatch.c',
  'timing.c',
  'trial.c',
  'tune.c',
  'verify.c',
)
