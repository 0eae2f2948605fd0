foreach name : ['cli', 'files', 'pictures', 'runs', 'tables', 'targets', 'train']
  test(name, executable('test_' + name, 'test_@0@.c'.format(name),
      dependencies: [support, math, dependency('libjpeg'), dependency('libpng', include_type: 'system'),
                     dependency('minizip', include_type: 'system')]),
    suite: 'all', kwargs: settings)
endforeach
test('train_backends', executable('test_backends', 'test_backends.c', dependencies: [support, math],
    c_args: '-DEXAMPLES="@0@"'.format(meson.project_source_root() / 'examples')),
  suite: 'plain', kwargs: settings)
test('exhaustion', executable('test_exhaustion', 'test_exhaustion.c', dependencies: with_core,
    link_args: '-Wl,--wrap=calloc'), suite: 'all', kwargs: settings)
