foreach name : plugins.keys()
  plugin_libraries += import('fs').copyfile(name + '.conf', install: true,
    install_dir: plugin_root / 'plugins.d')
endforeach
