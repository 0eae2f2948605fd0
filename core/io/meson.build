core_sources += files(
  'csv.c',
  'file.c',
  'idx.c',
  'ini.c',
  'jpeg.c',
  'npy.c',
  'npz.c',
  'picture.c',
  'png.c',
  'pnm.c',
  'resize.c',
  'safetensors.c',
  'tensor.c',
)
core_dependencies += [
  cc.find_library('csv', has_headers: 'csv.h'),
  dependency('inih'),
  dependency('libjpeg'),
  dependency('libpng', include_type: 'system'),
  dependency('minizip', include_type: 'system'),
  dependency('zlib'),
]
