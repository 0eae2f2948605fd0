conformance_sources = files('bounds.c', 'compare.c', 'elementwise.c', 'graphs.c', 'limits.c',
  'products.c', 'programs.c', 'storage.c', 'suite.c', 'trial.c')
