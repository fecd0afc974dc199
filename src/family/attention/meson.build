sources += files(
  'family.c',
  'fill.c',
  'plan.c',
  'reference.c',
  'samples.c',
  'schedule.c',
  'score.c',
  'sequences.c',
  'shapes.c',
  'small_calls.c',
  'steps.c',
  'work_lists.c',
)
