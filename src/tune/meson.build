sources += files(
  'data.c',
  'timing.c',
  'trial.c',
  'verify.c',
)
