train_example = executable('train', 'train.c', dependencies: graft_dep)
subdir('layers')
subdir('programs')
