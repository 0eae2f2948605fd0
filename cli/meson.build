cli_sources = files('bench.c', 'bench_layers.c', 'bench_oja.c', 'bench_random.c', 'bench_streams.c',
  'bench_timing.c', 'bench_train.c', 'conform.c', 'conform_report.c', 'conform_runner.c',
  'devices.c', 'eval.c', 'export.c', 'flags.c', 'inference.c', 'info.c', 'learning.c', 'main.c', 'oja.c',
  'predict.c', 'profile.c', 'progress.c', 'random.c', 'rbm.c', 'report.c', 'train.c',
  # The streams benchmark times the examples themselves.
  '../examples/programs/counter.c', '../examples/programs/filter.c')
