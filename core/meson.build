core_includes = [public_includes, top_includes, include_directories('.')]

base = declare_dependency(
  link_with: static_library('base', 'base/arena.c', 'base/base.c', 'base/shape.c', 'base/words.c',
    include_directories: core_includes, gnu_symbol_visibility: 'hidden', pic: true),
  include_directories: core_includes,
  dependencies: math)

core_dependencies = [base, dl, jansson, dependency('inih'), dependency('zlib')]
core = static_library('core',
  'compile/analyse.c', 'compile/describe.c', 'compile/emit.c', 'compile/fallback.c',
  'compile/fuse.c', 'compile/program.c', 'compile/schedule.c',
  'graph/elementwise.c', 'graph/gradient.c', 'graph/graph.c', 'graph/reduce.c', 'graph/view.c',
  'graph/window.c',
  'io/file.c', 'io/idx.c', 'io/ini.c', 'io/npy.c', 'io/safetensors.c', 'io/tensor.c',
  'nn/call.c', 'nn/layers.c', 'nn/losses.c', 'nn/model.c', 'nn/model_file.c', 'nn/network.c',
  'nn/optimizers.c',
  'plugin/array.c', 'plugin/cache.c', 'plugin/config.c', 'plugin/device.c', 'plugin/host.c',
  'plugin/loader.c', 'plugin/planner.c', 'plugin/select.c',
  'train/bench.c', 'train/ceilings.c', 'train/data.c', 'train/job.c', 'train/predictor.c',
  'train/train.c', 'train/trainer.c',
  conformance_sources,
  dependencies: core_dependencies, gnu_symbol_visibility: 'hidden', pic: true)
