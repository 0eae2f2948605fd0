# libgraft loads this only in a process that is one of several ranks.
mpi = dependency('mpi-c', required: false, include_type: 'system')
if not mpi.found() or get_option('mpi').disabled()
  mpi = dependency('mpi', language: 'c', required: get_option('mpi'), include_type: 'system')
endif
if mpi.found()
  plugin_libraries += shared_library('graft-mpi', 'transport.c', dependencies: [base, mpi],
    kwargs: plugin_settings + {'install_dir': plugin_root / 'mpi'})
endif
summary({'MPI': mpi.found()}, bool_yn: true)
