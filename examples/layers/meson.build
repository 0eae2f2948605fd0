layer_examples = []
foreach name : ['autoencoder', 'sine', 'transformer']
  layer_examples += executable(name, name + '.c', dependencies: [graft_dep, math])
endforeach
