fs = import('fs')
schema = ''
foreach prefix : [get_option('prefix'), '/usr/local', '/usr']
  if schema == '' and fs.is_file(prefix / 'include/onnx/onnx.proto')
    schema = prefix / 'include/onnx/onnx.proto'
  endif
endforeach
assert(schema != '', 'include/onnx/onnx.proto was not found; on Debian it is in libonnx-dev')

protobuf = dependency('libprotobuf-c')
messages = custom_target('onnx.pb-c', input: schema, output: ['onnx.pb-c.c', 'onnx.pb-c.h'],
  command: [find_program('protoc-c'), '--proto_path', fs.parent(schema), '--c_out', '@OUTDIR@', '@INPUT@'])
# The generated code is not held to the project's warnings.
core_dependencies += declare_dependency(
  link_with: static_library('onnx_messages', messages, c_args: '-w', dependencies: protobuf,
    gnu_symbol_visibility: 'hidden', pic: true),
  sources: messages[1],
  include_directories: include_directories('.', is_system: true),
  dependencies: protobuf)

core_sources += files(
  'apply.c',
  'batch.c',
  'export.c',
  'export_layers.c',
  'export_nodes.c',
  'fold.c',
  'import.c',
  'load.c',
  'model.c',
  'operation.c',
  'ops_elementwise.c',
  'ops_index.c',
  'ops_norm.c',
  'ops_product.c',
  'ops_recurrent.c',
  'ops_reduce.c',
  'ops_resize.c',
  'ops_shape.c',
  'ops_window.c',
  'ports.c',
  'tensor.c',
  'wire.c',
  'writer.c',
)
