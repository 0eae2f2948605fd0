# The .pc files find the prefix from their own place, so the installed tree can move.
up_to_prefix = ['..']
foreach _ : get_option('libdir').split('/')
  up_to_prefix += '..'
endforeach
foreach name : ['graft.pc', 'graft-backend.pc']
  configure_file(input: name + '.in', output: name, install_dir: get_option('libdir') / 'pkgconfig',
    configuration: {
      'up': '/'.join(up_to_prefix),
      'libdir': get_option('libdir'),
      'includedir': get_option('includedir'),
      'version': meson.project_version(),
    })
endforeach

install_man('graft.1')
install_data('graft.bash', rename: 'graft',
  install_dir: get_option('datadir') / 'bash-completion/completions')
install_data('../examples/fashion-mlp.ini', '../examples/fashion-cnn.ini', '../examples/train.c',
  install_dir: get_option('datadir') / 'graft/examples')
foreach name : ['interop', 'vendor-backend']
  install_subdir('../examples' / name, install_dir: get_option('datadir') / 'graft/examples',
    exclude_files: name == 'interop' ? ['meson.build'] : [])
endforeach
install_subdir('../docs', install_dir: get_option('datadir') / 'doc/graft', strip_directory: true)
