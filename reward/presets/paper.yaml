# The transitions of "Shorthand for Thought" (arXiv 2604.26355), priced by cue alone, for ablations.
# A weight is how many times as often wrong traces make that transition; a negative one, right traces.
# Where the paper gives no rate for one transition, it has that of its kind: 1.5 for cycles, 1.34 for recoveries.
# Novelty plays no part, so a policy can game this by rewording. The promises in docs/reward.md do not hold.
moves:
  settle_words: 1000000
  transitions:
    backtracking: {backtracking: 0, hedging: 0, counterargument: 0, problem_reference: 0, strategy_shift: -1.34, verification: -1.34}
    hedging: {backtracking: 0, hedging: 1.5, counterargument: 0, problem_reference: 0}
    counterargument: {backtracking: 0, hedging: 0, counterargument: 0, problem_reference: 2.0}
    problem_reference: {backtracking: 0, hedging: 2.1, counterargument: 0, problem_reference: 0, strategy_shift: -3.0}
    verification: {strategy_shift: -2.1}
reward:
  loop_cost: 0
  repeat_cost: 0
  restate_cost: 0
  refund_rate: 0
  recovery_credit: 0
  transition_cap: 0.5
  refund_cap: 0.5
