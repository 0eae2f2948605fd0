vulkan_loader = dependency('vulkan', required: false)
interop_examples = []
if 'vulkan' in plugins and vulkan_loader.found()
  interop_examples += executable('interop', 'interop.c', 'engine.c',
    dependencies: [graft_dep, vulkan_loader, math])
endif
