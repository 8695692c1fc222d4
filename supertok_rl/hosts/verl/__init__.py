"""verl 0.9.1, unpatched: a reward manager, trainers, an agent loop, and the launcher behind `supertok train`."""
