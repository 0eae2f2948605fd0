foreach name : ['fourier', 'oja', 'random', 'rbm', 'stream']
  test(name, executable('test_' + name, 'test_@0@.c'.format(name), dependencies: support),
    suite: 'all', kwargs: settings)
endforeach
foreach name, suite : {'highpass': 'all', 'wordcount': 'all', 'bench': 'plain'}
  test(name, executable('test_' + name, 'test_@0@.c'.format(name), dependencies: support),
    suite: suite, kwargs: settings + {'depends': settings['depends'] + program_examples})
endforeach
# The core is linked in, so that its allocations can be made to fail.
test('learn_memory', executable('test_learn_memory', 'test_learn_memory.c', '../support.c',
    link_whole: core, include_directories: '..', dependencies: [core_dependencies, cmocka],
    c_args: '-DBUILD_FOLDER="@0@"'.format(meson.project_build_root()),
    link_args: '-Wl,--wrap=calloc'),
  suite: 'all', kwargs: settings)
