foreach name, sources : {'cache': [], 'callbacks': [], 'state': ['tour.c']}
  test('host_' + name, executable('test_' + name, 'test_@0@.c'.format(name), sources,
      dependencies: [support, dl, math, threads, dependency('libjpeg')], export_dynamic: true),
    suite: 'all', kwargs: settings)
endforeach

test_threads = executable('test_threads', 'test_threads.c', '../../backends/cpu/pool.c',
  dependencies: [support, threads], include_directories: backend_includes, export_dynamic: true)
test('host_threads', test_threads, suite: 'all', kwargs: settings)
# All that this one test needs, for a build under ThreadSanitizer.
alias_target('thread-test', test_threads, plugin_libraries,
  plugins['cpu'], plugins['opencl'], plugins['reference'], plugins['vulkan'])

test('host_cores', executable('test_cores', 'test_cores.c', '../../backends/common/cores.c',
    dependencies: support, include_directories: backend_includes,
    link_args: '-Wl,--wrap=fopen64'),
  suite: 'all', kwargs: settings)

foreach name : ['driver', 'interop']
  test('host_' + name, executable('test_' + name, 'test_@0@.c'.format(name), 'sharing.c',
      '../../examples/interop/engine.c', dependencies: [support, threads, dependency('vulkan')]),
    suite: 'all', kwargs: settings)
endforeach
