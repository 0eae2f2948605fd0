core_sources += files('filters.c', 'hebbian.c', 'oja.c', 'random.c', 'rbm.c', 'rows.c')
