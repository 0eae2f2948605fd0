train_example = executable('train', 'train.c', dependencies: graft_dep)
subdir('interop')
subdir('layers')
subdir('programs')
