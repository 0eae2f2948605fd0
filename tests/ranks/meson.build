# Threads stand in for processes. The core is linked in, so that one rank can be made to fail.
foreach name : ['shares', 'rank_faults']
  test(name, executable('test_' + name, 'test_@0@.c'.format(name), 'threads.c', 'weights.c',
      dependencies: with_core, link_args: name == 'rank_faults' ? '-Wl,--wrap=calloc' : []),
    suite: 'all', kwargs: settings)
endforeach

if mpi.found() and find_program('mpirun', required: get_option('mpi')).found()
  halves = executable('halves', 'halves.c', dependencies: [graft_dep, mpi])
  test('mpirun', executable('test_mpirun', 'test_mpirun.c', 'weights.c', dependencies: [support, math]),
    suite: 'plain', kwargs: settings + {'depends': settings['depends'] + [halves]})
endif
