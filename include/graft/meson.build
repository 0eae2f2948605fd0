install_headers('array.h', 'backend.h', 'conform.h', 'data.h', 'device.h', 'graft.h', 'graph.h', 'job.h',
  'model.h', 'optimizer.h', 'program.h', 'train.h', subdir: 'graft')
