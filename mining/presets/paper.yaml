# The baseline of "Shorthand for Thought" (arXiv 2604.26355): BPE by frequency, keeping phrases of three shapes.
mining:
  rule: paper
  size: 250
