cases = '/usr/share/libonnx-testdata/data'
arguments = ['-DCASES_FOLDER="@0@"'.format(cases), '-DSOURCE_FOLDER="@0@"'.format(meson.current_source_dir())]
test_cases = executable('test_onnx_cases', 'test_cases.c', dependencies: support, c_args: arguments)
test('onnx_cases', test_cases, suite: 'all', kwargs: settings)
test('onnx_gpu_cases', executable('test_onnx_gpu_cases', 'test_cases.c', dependencies: support,
    c_args: arguments + '-DON_GPUS'), suite: 'plain', priority: 2, kwargs: settings)
foreach name : ['models', 'reading']
  test('onnx_' + name, executable('test_onnx_' + name, 'test_@0@.c'.format(name), 'files.c',
      dependencies: support), suite: 'all', kwargs: settings)
endforeach
