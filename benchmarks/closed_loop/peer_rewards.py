"""ARLCP as a `train.group_reward`. Its keyword tiers are scaled down to traces of a hundred tokens."""

import runpy
from functools import partial
from pathlib import Path

# verl loads this file by its path, in a process where benchmarks/ cannot be imported.
_peers = runpy.run_path(str(Path(__file__).parents[1] / "peers.py"))


def _arlcp(tiers, group):
    return _peers["arlcp_rewards"](
        [member.score.acc > 0 for member in group],
        [len(member.ids) for member in group],
        [_peers["keyword_count"](member.text) for member in group],
        tiers,
    )


arlcp_low_tiers = partial(_arlcp, (2, 4))
arlcp_high_tiers = partial(_arlcp, (6, 12))
