# The most compression. Surprisal does not limit the choice, so it needs no log-probabilities and no scorer.
# The phrases hide more information than the default's, and there are more of them for SFT to teach.
mining:
  rule: entropy
  bits_budget: null
  max_size: 16384
  max_ids: 16
  digits: true
