core_sources += files(
  'analyse.c',
  'describe.c',
  'emit.c',
  'fallback.c',
  'fuse.c',
  'program.c',
  'schedule.c',
  'stream.c',
  'unroll.c',
)
