# The core is linked in, so that a test can call what is behind the public functions, or wrap calloc.
# tests/ranks and tests/train use it too.
with_core = declare_dependency(sources: files('../support.c'), link_whole: core,
  include_directories: include_directories('..'), dependencies: [core_dependencies, cmocka],
  compile_args: '-DBUILD_FOLDER="@0@"'.format(meson.project_build_root()))
fuzz_targets = files('targets.c', 'seeds.c', 'seeds_onnx.c', '../onnx/files.c')

# scripts/fuzz sets this flag.
if '-fsanitize=fuzzer-no-link' in get_option('c_args')
  executable('fuzz', 'libfuzzer.c', 'mutate.c', fuzz_targets, dependencies: with_core,
    link_args: '-fsanitize=fuzzer', export_dynamic: true)
  subdir_done()
endif
test('findings', executable('test_findings', 'test_findings.c', fuzz_targets, dependencies: with_core,
    c_args: '-DFINDINGS="@0@"'.format(meson.current_source_dir() / 'findings')),
  suite: 'all', kwargs: settings)
test('readers', executable('test_readers', 'test_readers.c', dependencies: with_core),
  suite: 'all', kwargs: settings)
