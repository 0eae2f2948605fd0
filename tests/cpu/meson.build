test('old_cpu', executable('test_old_cpu', 'test_old_cpu.c', dependencies: support),
  suite: 'plain', priority: 2, kwargs: settings)
