# The core is linked in, so that a target can size a network before it runs one.
fuzz_targets = declare_dependency(
  sources: files('targets.c', 'seeds.c', 'seeds_onnx.c', '../onnx/files.c', '../support.c'),
  link_whole: core, include_directories: include_directories('..'),
  dependencies: [core_dependencies, cmocka],
  compile_args: '-DBUILD_FOLDER="@0@"'.format(meson.project_build_root()))

# scripts/fuzz sets this flag.
if '-fsanitize=fuzzer-no-link' in get_option('c_args')
  executable('fuzz', 'libfuzzer.c', 'mutate.c', dependencies: fuzz_targets,
    link_args: '-fsanitize=fuzzer', export_dynamic: true)
else
  test('findings', executable('test_findings', 'test_findings.c', dependencies: fuzz_targets,
      c_args: '-DFINDINGS="@0@"'.format(meson.current_source_dir() / 'findings')),
    suite: 'all', kwargs: settings)
endif
