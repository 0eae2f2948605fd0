core_sources += files(
  'cell.c',
  'cifar.c',
  'columns.c',
  'data.c',
  'folder.c',
  'integers.c',
  'layout.c',
  'load.c',
  'load_table.c',
  'preprocessing.c',
  'table.c',
  'vocabulary.c',
)
core_dependencies += dependency('libutf8proc')
