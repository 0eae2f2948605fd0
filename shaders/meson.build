embedded_shaders = custom_target('shaders.c', output: 'shaders.c',
  input: ['fetch.kernel', 'fold.kernel', 'prelude.cl', 'prelude.glsl', 'product.kernel',
          'scalar.h', 'stage.kernel'],
  command: [executable('embed', 'embed.c', native: true), '@OUTPUT@', '@INPUT@'])
