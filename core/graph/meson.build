core_sources += files(
  'arrange.c',
  'elementwise.c',
  'fourier.c',
  'functions.c',
  'gradient.c',
  'graph.c',
  'reduce.c',
  'repeat.c',
  'scan.c',
  'scatter.c',
  'view.c',
  'window.c',
)
