core_sources += files(
  'call.c',
  'layers.c',
  'losses.c',
  'model.c',
  'model_file.c',
  'network.c',
  'optimizers.c',
)
