core_sources += files(
  'bench.c',
  'ceilings.c',
  'data.c',
  'job.c',
  'predictor.c',
  'train.c',
  'trainer.c',
)
