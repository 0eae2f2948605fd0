cli_sources = files('bench.c', 'conform.c', 'conform_report.c', 'conform_runner.c', 'devices.c',
  'info.c', 'main.c', 'predict.c', 'profile.c', 'progress.c', 'report.c', 'train.c', 'workloads.c')
