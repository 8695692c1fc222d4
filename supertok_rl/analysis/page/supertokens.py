"""The table of supertokens, and the plots of the summary that mining leaves beside it."""

from pathlib import Path
from typing import Any

from supertok_rl.analysis.page.charts import BLUE, GREY, VERMILION, Axis, Chart, Series, chart, percent
from supertok_rl.analysis.page.parts import Section
from supertok_rl.analysis.run_folder import read_object
from supertok_rl.analysis.stats.intervals import MIN_PROBLEMS
from supertok_rl.analysis.wording import Table, counted, share, spoken
from supertok_rl.errors import InputError
from supertok_rl.mining.summary import SUMMARY_FILE
from supertok_rl.vocab.table import Supertokens

_RULES = {"entropy": ("By surprisal", BLUE, "line"), "paper": ("The paper's rule", GREY, "dashed")}
# A phrase shows as itself, but for what cannot be seen: Unicode has a picture for each control character.
_VISIBLE = {code: 0x2400 + code for code in range(32)} | {ord("\n"): ord("↵"), ord("\t"): ord("⇥")}


def supertokens_section(table: Supertokens, folder: Path | None, kept: int | None = None) -> Section:
    ranked = sorted(table, key=lambda entry: -entry.saved)
    content: dict[str, Any] = {
        "phrases": [(entry.text.translate(_VISIBLE), entry) for entry in ranked],
        "counted_on": "Uses were counted when the table was mined, not on this page's traces.",
        "warning": "",
    }
    answer = f"The table holds {counted(len(table), 'supertoken')}."
    if folder and (summary := read_object(folder / SUMMARY_FILE)):
        try:
            content["counted_on"] = f"Uses are counted on what was mined: {_size(summary['data']['mined'])}."
            content |= _held_out(summary) if summary["held_out"] else {}
            answer += _savings(summary)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{folder / SUMMARY_FILE} is not a summary of this version ({error!r}). Mine again, or remove it."
            ) from None
    if kept is not None and kept < len(table):
        answer += f" The policy has the {kept:,} that were worth their cost to it; extended/extend.json lists them."
    return Section("supertokens", "Supertokens", "What do supertokens save?", answer, content)


def _size(data: dict[str, int], kind: str = "") -> str:
    return f"{counted(data['traces'], 'trace')} of {counted(data['problems'], f'{kind}problem')}"


def _held_out(summary: dict[str, Any]) -> dict[str, Any]:
    data, measured = summary["data"]["held_out"], summary["data"]["measured_on_tokens"]
    sample = f"a sample of {measured:,} tokens from " if measured < data["tokens"] else ""
    content = {
        "charts": _charts(summary["held_out"]),
        "categories": _categories(summary["held_out"]),
        "held_out_on": f"This table and the charts count on other traces: {sample}{_size(data, 'held-out ')}.",
    }
    if data["problems"] < MIN_PROBLEMS:
        content["warning"] = (
            f"Mining held out only {counted(data['problems'], 'problem')}, which is too few to trust these savings. "
            "Mine more problems, or raise mining.held_out."
        )
    return content


def _savings(summary: dict[str, Any]) -> str:
    if not (held_out := summary["held_out"]):
        return " Mining held out no problem, so their saving on new ones was not measured."
    own, where = held_out["savings"][summary["rule"]], _size(summary["data"]["held_out"], "held-out ")
    if own["bits_per_removed_token"] is None:
        return f" On {where} they remove nothing."
    return (
        f" On {where} they remove {share(own['removed'])} of the thinking's tokens and hide "
        f"{own['bits_per_removed_token']:.2f} bits per removed token, where the average token carries "
        f"{held_out['mean_bits']:.2f}. Surprisal is from {summary['surprisal']['description']}."
    )


def _column(rows: list[dict[str, Any]], key: str) -> list[float]:
    return [float("nan") if row[key] is None else row[key] for row in rows]


def _charts(held_out: dict[str, Any]) -> list[Chart | None]:
    def by_rule(key: str) -> list[Series]:
        curves = [(_RULES[rule], rows) for rule, rows in held_out["curves"].items()]
        return [Series(name, _column(rows, "size"), _column(rows, key), *look) for (name, *look), rows in curves]

    size, tokens, lengths = Axis("supertokens", log=True), held_out["tokens"], held_out["by_length"]
    starts, shares = _column(tokens["histogram"], "from_bits"), _column(tokens["histogram"], "share")
    bins = list(zip(starts, [*starts[1:], 2 * starts[-1] - starts[-2]], shares, strict=True))
    threshold = tokens["threshold_bits"]

    def bars(name: str, chosen: list[tuple[float, float, float]], colour: str) -> Series:
        edges = [edge for start, end, _ in chosen for edge in (start, end)]
        return Series(name, edges, [height for *_, height in chosen for _ in range(2)], colour, "area")

    ceiling = held_out["ceiling"]["at_equal_bits"]
    return [
        chart(
            *("Tokens removed", by_rule("removed"), size, Axis(show=percent)),
            note="" if ceiling is None else f"The ceiling at this table's bits per removed token is {share(ceiling)}.",
        ),
        chart("Bits hidden per removed token", by_rule("bits_per_removed_token"), size, Axis(), "Lower is safer."),
        chart(
            "Structural and organic tokens",
            [
                bars("Structural", [one for one in bins if one[0] < threshold], BLUE),
                bars("Organic", [one for one in bins if one[0] >= threshold], VERMILION),
            ],
            *(Axis("surprisal in bits; the last bar is open-ended"), Axis(show=percent)),
            note=f"{share(tokens['structural_share'] or 0)} of tokens carry under {threshold:g} bit.",
        ),
        chart(
            "Bits per token inside a supertoken",
            [
                Series("First token", _column(lengths, "length"), _column(lengths, "first_bits"), GREY, "dashed"),
                Series("The rest, which it hides", _column(lengths, "length"), _column(lengths, "continuation_bits")),
            ],
            *(Axis("base tokens in the phrase", from_zero=False, whole=True), Axis()),
            note="What the model no longer chooses step by step.",
        ),
    ]


def _categories(held_out: dict[str, Any]) -> Table:
    rows = [
        [spoken(row["category"] or "no cue"), f"{row['supertokens']:,}", f"{row['uses']:,}", share(row["removed"] or 0)]
        for row in held_out["categories"]
    ]
    return Table("By move, on held-out problems", ["move", "supertokens", "held-out uses", "tokens removed"], rows)
