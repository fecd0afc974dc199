sources += files(
  'family.c',
  'fill.c',
  'plan.c',
  'reference.c',
  'samples.c',
  'score.c',
  'sequences.c',
  'shapes.c',
  'small_calls.c',
  'steps.c',
  'work_lists.c',
)
