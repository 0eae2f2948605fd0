embedded_shaders = custom_target('shaders.c', output: 'shaders.c',
  input: ['butterfly.h', 'pass.kernel', 'transform.kernel',
          'fetch.kernel', 'fold.kernel', 'matrix.glsl', 'matrix.kernel', 'prelude.cl',
          'prelude.glsl', 'product.kernel', 'scalar.h', 'scale.kernel', 'split.kernel',
          'stage.kernel'],
  command: [executable('embed', 'embed.c', native: true), '@OUTPUT@', '@INPUT@'])
