core_sources += files(
  'bench.c',
  'ceilings.c',
  'fit.c',
  'job.c',
  'predictor.c',
  'train.c',
  'trainer.c',
)
