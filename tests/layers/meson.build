modules = static_library('modules', 'modules.c', dependencies: support)
foreach name : ['layers', 'losses', 'module', 'optimizers']
  test(name, executable('test_' + name, 'test_@0@.c'.format(name),
      link_with: modules, dependencies: support),
    suite: 'all', kwargs: settings)
endforeach
