test('old_cpu', executable('test_old_cpu', 'test_old_cpu.c', dependencies: support),
  suite: 'plain', priority: 2, kwargs: settings)
foreach name : ['convolutions', 'expressions', 'layouts', 'threads']
  test('cpu_' + name, executable('test_' + name, 'test_@0@.c'.format(name), dependencies: support),
    suite: 'all', kwargs: settings)
endforeach
