foreach name : plugins.keys()
  configure_file(input: name + '.conf', output: name + '.conf', copy: true,
    install_dir: plugin_root / 'plugins.d')
endforeach
