test('old_cpu', executable('test_old_cpu', 'test_old_cpu.c', dependencies: support),
  suite: 'plain', priority: 2, kwargs: settings)
foreach name : ['convolutions', 'expressions', 'layouts', 'threads']
  test('cpu_' + name, executable('test_' + name, 'test_@0@.c'.format(name), dependencies: support),
    suite: 'all', kwargs: settings)
endforeach

starved = shared_library('starved', 'starved.c',
  objects: plugins['cpu'].extract_all_objects(recursive: false),
  link_with: kernels, dependencies: [common, dl, threads], gnu_symbol_visibility: 'hidden',
  link_args: ['-Wl,--exclude-libs,ALL,--wrap=calloc,--wrap=aligned_alloc,--wrap=posix_memalign'])
test('cpu_starving', executable('test_starving', 'test_starving.c', dependencies: support,
    link_with: starved), suite: 'all', kwargs: settings)
