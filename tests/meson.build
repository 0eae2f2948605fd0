cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found() or not get_option('tests').require(plugins.keys().length() == 4,
    error_message: 'the tests need every plugin').allowed()
  subdir_done()
endif

test_plugins = [shared_library('faulty', 'plugins/faulty.c', 'plugins/wrapper.c',
  dependencies: [base, dl], gnu_symbol_visibility: 'hidden')]
foreach flaw : ['DECLINES', 'OTHER_MAJOR', 'SHORT_VTABLE', 'NULL_ENTRY', 'NO_SYMBOL', 'LISTED']
  test_plugins += shared_library(flaw.to_lower(), 'plugins/stub.c', c_args: '-DFLAW=' + flaw,
    include_directories: public_includes)
endforeach
# Linked against a name that no file has.
gone = shared_library('gone', 'plugins/stub.c', c_args: '-DFLAW=NO_SYMBOL',
  include_directories: public_includes, link_args: '-Wl,-soname,libgraft-test-absent.so')
test_plugins += shared_library('needs_absent', 'plugins/stub.c', c_args: '-DFLAW=NEEDS_ABSENT',
  include_directories: public_includes, link_with: gone)
test_plugins += shared_library('acme', '../examples/vendor-backend/acme.c',
  include_directories: public_includes)

support = declare_dependency(
  link_with: static_library('support', 'support.c', dependencies: [graft_dep, base, cmocka, jansson],
    c_args: '-DBUILD_FOLDER="@0@"'.format(meson.project_build_root())),
  include_directories: include_directories('.'),
  dependencies: [graft_dep, base, cmocka, jansson])

environment = {
  'CMOCKA_MESSAGE_OUTPUT': 'TAP',
  'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1',
  'ASAN_OPTIONS': 'allocator_may_return_null=1:handle_segv=0:intercept_tls_get_addr=0',
  'LSAN_OPTIONS': 'print_suppressions=0:suppressions=' + meson.current_source_dir() / 'driver-leaks.txt',
  # meson would otherwise have glibc fill every allocation, which slows the drivers' compilers.
  'MALLOC_PERTURB_': '0',
}
settings = {'protocol': 'tap', 'timeout': 900, 'env': environment,
            'depends': [graft, train_example] + plugin_libraries + test_plugins}

# The suite "plain" is left out under sanitizers: it runs other tools, or only the drivers' code.
foreach name, suite : {
  'config': 'all', 'conform': 'all', 'gpu': 'all', 'gradients': 'all', 'graph': 'all',
  'loader': 'all', 'opencl': 'plain', 'scan': 'all', 'scatter': 'all', 'vulkan': 'plain',
}
  test(name, executable('test_' + name, 'test_@0@.c'.format(name), dependencies: support),
    suite: suite, priority: suite == 'plain' ? 2 : 0, kwargs: settings)
endforeach
subdir('cpu')
subdir('faults')
subdir('fuzz')
subdir('host')
subdir('layers')
subdir('onnx')
subdir('programs')
subdir('ranks')
subdir('train')
test('planning', executable('test_planning', 'test_planning.c', '../core/plugin/planner.c',
    dependencies: [support, common]), suite: 'all', kwargs: settings)
test('memory', executable('test_memory', 'test_memory.c', dependencies: with_core,
    link_args: ['-Wl,--wrap=calloc', '-Wl,--wrap=strdup']),
  suite: 'all', kwargs: settings)
test('install', executable('test_install', 'test_install.c', dependencies: support,
    c_args: '-DSOURCE_FOLDER="@0@"'.format(meson.project_source_root())),
  suite: 'plain', priority: 1, kwargs: settings)
