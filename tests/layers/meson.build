modules = static_library('modules', 'modules.c', dependencies: support)
foreach name : ['layers', 'losses', 'module', 'optimizers']
  test(name, executable('test_' + name, 'test_@0@.c'.format(name),
      link_with: modules, dependencies: support),
    suite: 'all', kwargs: settings)
endforeach
test('layer_examples', executable('test_examples', 'test_examples.c', dependencies: support),
  suite: 'plain', kwargs: settings + {'depends': settings['depends'] + layer_examples})
