project('acme', 'c', meson_version: '>=1.0',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=1'])

# Only the header: a plugin never links libgraft.
graft_backend = dependency('graft-backend')
root = graft_backend.get_variable('plugindir')

shared_module('acme', 'acme.c', dependencies: graft_backend, gnu_symbol_visibility: 'hidden',
  install: true, install_dir: root / 'backends')
import('fs').copyfile('acme.conf', install: true, install_dir: root / 'plugins.d')
