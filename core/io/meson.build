core_sources += files(
  'file.c',
  'idx.c',
  'ini.c',
  'npy.c',
  'safetensors.c',
  'tensor.c',
)
core_dependencies += [dependency('inih'), dependency('zlib')]
