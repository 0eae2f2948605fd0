foreach name : ['cli', 'files', 'train']
  test(name, executable('test_' + name, 'test_@0@.c'.format(name),
      dependencies: [support, dependency('zlib')]),
    suite: 'all', kwargs: settings)
endforeach
