# What `supertok mine` does with no config: the most tokens removed within a budget of hidden surprisal.
# Copy it to start a config of your own; `supertok config mining` lists the settings.
mining:
  rule: entropy
