foreach name : ['fourier', 'oja', 'random', 'rbm', 'stream']
  test(name, executable('test_' + name, 'test_@0@.c'.format(name), dependencies: support),
    suite: 'all', kwargs: settings)
endforeach
foreach name, suite : {'highpass': 'all', 'wordcount': 'all', 'bench': 'plain'}
  test(name, executable('test_' + name, 'test_@0@.c'.format(name), dependencies: support),
    suite: suite, kwargs: settings + {'depends': settings['depends'] + program_examples})
endforeach
