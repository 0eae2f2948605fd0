program_examples = [
  executable('wordcount', 'wordcount.c', 'counter.c', dependencies: graft_dep),
  executable('highpass', 'highpass.c', 'filter.c', dependencies: [graft_dep, math]),
]
