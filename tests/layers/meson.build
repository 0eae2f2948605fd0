modules = static_library('modules', 'modules.c', dependencies: support)
foreach name : ['layers', 'losses', 'module', 'optimizers']
  test(name, executable('test_' + name, 'test_@0@.c'.format(name),
      link_with: modules, dependencies: support),
    suite: 'all', kwargs: settings)
endforeach
test('layer_examples', executable('test_examples', 'test_examples.c', dependencies: support),
  suite: 'plain', kwargs: settings + {'depends': settings['depends'] + layer_examples})
# The core is linked in, so that its allocations can be made to fail.
test('module_memory', executable('test_module_memory', 'test_module_memory.c', '../support.c',
    link_whole: core, include_directories: '..', dependencies: [core_dependencies, cmocka],
    c_args: '-DBUILD_FOLDER="@0@"'.format(meson.project_build_root()),
    link_args: '-Wl,--wrap=calloc'),
  suite: 'all', kwargs: settings)
