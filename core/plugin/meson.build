core_sources += files(
  'array.c',
  'cache.c',
  'config.c',
  'device.c',
  'host.c',
  'loader.c',
  'planner.c',
  'select.c',
  'signals.c',
)
