"""What early stopping would save on these traces, beside a length cap."""

import numpy as np

from supertok_rl.analysis.page.charts import GREY, INK, Axis, Series, chart, percent
from supertok_rl.analysis.page.parts import Section, Tile
from supertok_rl.analysis.page.survey import Survey
from supertok_rl.analysis.wording import Table, share
from supertok_rl.stopping.curve import Curve, cap_curve, curve

_BUDGETS = (0.0, 0.01, 0.02, 0.05, 0.1)  # shares of right traces cut
_PLOTTED_POINTS = 400


def stops_section(survey: Survey) -> Section:
    profiles, threshold = survey.profiles, survey.measurer.config.stopping.threshold
    right = survey.measures["correct"] == 1
    # With no right trace to spare, the cost that can be shown is how many traces are stopped at all.
    whom, spared = ("right traces", right.tolist()) if right.any() else ("all traces", [True] * len(profiles))
    ours, now = curve(profiles, spared), curve(profiles, spared, [threshold])
    cap = cap_curve([one.thinking_end for one in profiles], spared, total=sum(one.length for one in profiles))
    saved, cut = float(now.saved[0]), float(now.cut[0])
    stopped = sum(one.stop_at(threshold) is not None for one in profiles)

    answer = f"At threshold {threshold:g} the detector stops none of these traces."
    if stopped:
        cap_saves = cap.saved_at(cut)
        answer = (
            f"At threshold {threshold:g} the detector stops {stopped:,} of {len(profiles):,} traces. "
            f"It saves {share(saved)} of all characters and cuts {share(cut)} of {whom}. "
            f"A length cap that cuts no more, set with hindsight, saves {share(cap_saves)}"
            f"{', so here the detector is no better than length' if cap_saves >= saved else ''}."
        )
    budgets = np.linspace(0, min(max(_BUDGETS[-1], 1.2 * cut), 1), _PLOTTED_POINTS)
    series = [
        Series("Detector", budgets, _frontier(ours, budgets)),
        Series("Length cap", budgets, _frontier(cap, budgets), GREY, "dashed"),
        Series(f"Threshold {threshold:g}", [cut], [saved], INK, "point"),
    ]
    axes = Axis(f"{whom} cut", percent), Axis(show=percent)
    content = {
        "chart": chart("Characters saved", series, *axes, size=(620, 270)),
        "table": Table(
            f"Saved, by the share of {whom} cut",
            ["cut", "threshold", "detector", "cap"],
            [
                [percent(most), _setting(ours, most), *map(share, (ours.saved_at(most), cap.saved_at(most)))]
                for most in _BUDGETS
            ],
        ),
    }
    tile = Tile("Stopping saves", share(saved), f"cutting {share(cut)} of {whom}")
    return Section("stops", "Early stopping", "What would early stopping save?", answer, content, [tile])


def _frontier(rule: Curve, budgets: np.ndarray) -> list[float]:
    return [rule.saved_at(budget) for budget in budgets]


def _setting(rule: Curve, most_cut: float) -> str:
    return f"{rule.settings[rule.cut <= most_cut + 1e-12].min():.2f}"
