instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-mavx2', '-mfma', '-mprfchw'],
    'avx512': ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl', '-mfma',
               '-mprfchw', '-mprefer-vector-width=512'],
  }
endif
kernel_arguments = ['-ffp-contract=fast', '-fno-math-errno', '-fno-trapping-math', '-fopenmp-simd']
# Only the marked loops gain from vectorising: address arithmetic done that way stalls on the
# scalar stores before it. And short vector copies must not become calls to memcpy.
kernel_arguments += cc.get_supported_arguments('-fvect-cost-model=very-cheap',
  '-fno-tree-slp-vectorize', '-fno-tree-loop-distribute-patterns')
# gcc fuses multiplications and additions only with this, and sums would round differently at -O1.
kernel_arguments += cc.get_supported_arguments('-fexpensive-optimizations')
# The last vector of a row reaches into other threads' slices, and those lanes are dropped.
if get_option('b_sanitize') == 'thread'
  kernel_arguments += '-fno-sanitize=thread'
endif
kernels = []
foreach name, arguments : instruction_sets
  kernels += static_library('kernels-' + name,
    'kernels/compute.c', 'kernels/evaluate.c', 'kernels/fold.c', 'kernels/multiply.c',
    'kernels/pack.c', 'kernels/random.c', 'kernels/scatter.c', 'kernels/set.c', 'kernels/strip.c',
    'kernels/transfer.c', 'kernels/transform.c', 'kernels/winograd.c',
    'kernels/winograd_gradient.c',
    c_args: ['-DISA=' + name] + arguments + kernel_arguments,
    dependencies: common, gnu_symbol_visibility: 'hidden', pic: true)
endforeach
cpu_sources = files('borders.c', 'chain.c', 'fold.c', 'lower.c', 'plan.c', 'plugin.c', 'pool.c',
  'product.c', 'program.c', 'regions.c', 'routine.c', 'scatter.c', 'transform.c', 'winograd.c')
