core_includes = [public_includes, top_includes, include_directories('.')]

base = declare_dependency(
  link_with: static_library('base', 'base/arena.c', 'base/base.c', 'base/guest.c', 'base/copy.c', 'base/shape.c',
    'base/words.c', include_directories: core_includes, gnu_symbol_visibility: 'hidden', pic: true),
  include_directories: core_includes,
  dependencies: [math, threads])

core_dependencies = [base, dl, jansson, threads]
core_sources = conformance_sources
foreach folder : ['compile', 'data', 'graph', 'io', 'learn', 'nn', 'onnx', 'plugin', 'train']
  subdir(folder)
endforeach
core = static_library('core', core_sources,
  dependencies: core_dependencies, gnu_symbol_visibility: 'hidden', pic: true)
