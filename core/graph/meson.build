core_sources += files(
  'elementwise.c',
  'gradient.c',
  'graph.c',
  'reduce.c',
  'view.c',
  'window.c',
)
