conformance_sources = files('bounds.c', 'compare.c', 'elementwise.c', 'graphs.c', 'layers.c', 'limits.c',
  'loops.c', 'products.c', 'programs.c', 'storage.c', 'suite.c', 'trial.c', 'unroll.c')
