cli_sources = files('bench.c', 'devices.c', 'info.c', 'main.c', 'predict.c', 'progress.c',
  'report.c', 'train.c', 'workloads.c')
