backend_includes = include_directories('.')
common = declare_dependency(
  link_with: static_library('common',
    'common/cores.c', 'common/host_memory.c', 'common/lower.c', 'common/nest.c',
    'common/options.c', 'common/pooled.c', 'common/rewrite.c', 'common/waves.c', 'common/windows.c',
    dependencies: base, gnu_symbol_visibility: 'hidden', pic: true),
  include_directories: backend_includes,
  dependencies: base)

# A plugin exports one symbol, and none from the static libraries inside it.
plugin_settings = {
  'gnu_symbol_visibility': 'hidden',
  'link_args': ['-Wl,--exclude-libs,ALL'],
  'install': true,
  'install_dir': plugin_root / 'backends',
}
plugins = {}
plugin_libraries = []

if get_option('reference').allowed()
  plugins += {'reference': shared_library('graft-reference',
    'reference/command.c', 'reference/expression.c', 'reference/plugin.c',
    dependencies: common, kwargs: plugin_settings)}
endif

if get_option('cpu').allowed()
  subdir('cpu')
  plugins += {'cpu': shared_library('graft-cpu', cpu_sources,
    link_with: kernels, dependencies: [common, dl, threads], kwargs: plugin_settings)}

  openblas = dependency('openblas')
  plugin_libraries += shared_library('graft-cpu-blas', 'cpu/blas.c',
    dependencies: [
      common, threads,
      openblas.partial_dependency(compile_args: true, includes: true).as_system(),
      cc.find_library('openblas', static: true, dirs: openblas.get_variable('libdir')),
    ],
    kwargs: plugin_settings)
endif

gpu = declare_dependency(
  link_with: static_library('gpu',
    'gpu/chain.c', 'gpu/compile.c', 'gpu/fold.c', 'gpu/formula.c', 'gpu/loop.c', 'gpu/matrix.c',
    'gpu/matrix_tiles.c', 'gpu/operand.c', 'gpu/plan.c', 'gpu/product.c', 'gpu/registers.c',
    'gpu/scales.c', 'gpu/settings.c', 'gpu/source.c', 'gpu/tiles.c', 'gpu/transform.c',
    embedded_shaders,
    dependencies: [common, threads], gnu_symbol_visibility: 'hidden', pic: true),
  dependencies: [common, threads])

vulkan = get_option('vulkan')
vulkan_sdk = get_option('vulkan_sdk')
if vulkan_sdk == ''
  vulkan_sdk = run_command('sh', '-c', 'printf %s "$VULKAN_SDK"', check: true).stdout()
endif
if vulkan_sdk == ''
  glslang_validator = find_program('glslangValidator', required: vulkan)
  glslang = [dependency('spirv', required: vulkan, include_type: 'system')]
else
  glslang_validator = find_program(vulkan_sdk / 'bin/glslangValidator', required: vulkan)
  glslang = [declare_dependency(compile_args: ['-isystem', vulkan_sdk / 'include'])]
endif
sdk_libraries = vulkan_sdk == '' ? [] : [vulkan_sdk / 'lib']
foreach name : (vulkan_sdk == '' ? [] : ['glslang', 'SPIRV-Tools-opt', 'SPIRV-Tools'])
  glslang += cc.find_library(name, dirs: sdk_libraries, required: vulkan)
endforeach
glslang += cc.find_library('glslang-default-resource-limits', dirs: sdk_libraries, required: vulkan)
glslang += cc.find_library('stdc++', dirs: sdk_libraries, required: vulkan)
has_vulkan = glslang_validator.found() and cc.check_header('volk.h', required: vulkan)
foreach part : glslang
  has_vulkan = has_vulkan and part.found()
endforeach
if has_vulkan
  recent_sdk = cc.has_header_symbol('vulkan/vulkan_core.h', 'VK_KHR_shader_bfloat16',
    dependencies: glslang)
  summary({'Vulkan matrix units':
    recent_sdk ? 'KHR and NV forms, and bfloat16' : 'the NV form; VULKAN_SDK can name a newer SDK'})
  plugins += {'vulkan': shared_library('graft-vulkan',
    'vulkan/adopt.c', 'vulkan/device.c', 'vulkan/instance.c', 'vulkan/lane.c', 'vulkan/loader.c',
    'vulkan/matrices.c', 'vulkan/memory.c', 'vulkan/pipeline.c', 'vulkan/plugin.c',
    'vulkan/program.c', 'vulkan/queue.c', 'vulkan/spirv.c', 'vulkan/wrap.c',
    dependencies: [gpu, glslang, dl], install_rpath: ':'.join(sdk_libraries),
    kwargs: plugin_settings)}
endif

opencl = dependency('OpenCL', required: get_option('opencl'))
if opencl.found()
  plugins += {'opencl': shared_library('graft-opencl',
    'opencl/kernel.c', 'opencl/lane.c', 'opencl/memory.c', 'opencl/plugin.c', 'opencl/program.c',
    dependencies: [gpu, opencl], kwargs: plugin_settings)}
endif

# A broken template should fail the build, and not a user's run.
if 'vulkan' in plugins and meson.can_run_host_binaries()
  instantiate = executable('instantiate', 'gpu/instantiate.c', dependencies: gpu)
  foreach form : ['plain', 'nv'] + (recent_sdk ? ['khr', 'bfloat16'] : [])
    custom_target(output: form + '.spv', build_by_default: true,
      input: custom_target(output: form + '.comp', command: [instantiate, form, '@OUTPUT@']),
      command: [glslang_validator, '--quiet', '--target-env', 'vulkan1.1', '@INPUT@', '-o', '@OUTPUT@'])
  endforeach
endif
