project('graft', 'c',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=3'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DGRAFT_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wconversion', '-Wdouble-promotion', '-Wformat=2', '-Wshadow', '-Wmissing-prototypes',
    '-Wstrict-prototypes', '-Wundef', '-Wvla',
    # Table rows leave their last fields zero, and callbacks ignore parameters.
    '-Wno-missing-field-initializers', '-Wno-unused-parameter',
    # Messages are cut to fit on purpose.
    '-Wno-format-truncation'),
  language: 'c')

# The library finds plugins.d/ and backends/ in graft/ beside itself, or in the build folder.
plugin_root = get_option('libdir') / 'graft'
public_includes = include_directories('include')
top_includes = include_directories('.')

math = cc.find_library('m')
threads = dependency('threads')
dl = dependency('dl')
jansson = dependency('jansson')

install_subdir('include/graft', install_dir: get_option('includedir'))
subdir('conformance')
subdir('core')
libgraft = shared_library('graft', link_whole: core, dependencies: core_dependencies,
  version: meson.project_version(), install: true)

subdir('shaders')
subdir('backends')
subdir('plugins.d')
subdir('mpi')

graft_dep = declare_dependency(link_with: libgraft, include_directories: public_includes)
meson.override_dependency('graft', graft_dep)
meson.override_dependency('graft-backend', declare_dependency(include_directories: public_includes,
  variables: {'plugindir': get_option('prefix') / plugin_root}))
subdir('packaging')

subdir('cli')
up_to_prefix = []
foreach _ : get_option('bindir').split('/')
  up_to_prefix += '..'
endforeach
graft = executable('graft', cli_sources, include_directories: top_includes,
  dependencies: [graft_dep, jansson, math, threads],
  install: true, install_rpath: '$ORIGIN' / '/'.join(up_to_prefix) / get_option('libdir'))

if not meson.is_subproject()
  subdir('examples')
  subdir('tests')
endif

summary({'plugins': ', '.join(plugins.keys())})
