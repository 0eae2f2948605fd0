failing = shared_library('failing', '../plugins/failing.c', '../plugins/wrapper.c',
  dependencies: [base, dl], gnu_symbol_visibility: 'hidden')
foreach name : ['programs', 'training']
  test('faults_' + name, executable('test_faults_' + name, 'test_@0@.c'.format(name), 'sweep.c',
      dependencies: support, link_with: failing), suite: 'all', kwargs: settings)
endforeach
test('faults_disk', executable('test_faults_disk', 'test_disk.c', dependencies: support),
  suite: 'all', kwargs: settings)
executable('soak', 'soak.c', dependencies: support, link_with: failing)
