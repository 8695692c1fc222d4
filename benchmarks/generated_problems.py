"""One-step word problems, easy enough for SmolLM2-135M to solve a good share."""

from random import Random

NAMES = ("Tom", "Maria", "Ben", "Lily", "Omar", "Grace", "Paul", "Nina")
THINGS = ("apples", "pencils", "books", "marbles", "cookies", "stickers", "shells", "cards")
KINDS = (
    ("{name} has {a} {things} and buys {b} more. How many {things} does {name} have now?", lambda a, b: a + b),
    ("{name} has {a} {things} and gives away {b}. How many {things} does {name} have left?", lambda a, b: a - b),
    (
        "{name} has {b} boxes with {a} {things} in each. How many {things} are there in total?",
        lambda a, b: a * b,
    ),
    ("{name} buys {b} {things} that cost ${a} each. How much does {name} pay in total?", lambda a, b: a * b),
)
SPLITS = {"dev": slice(400), "train": slice(400, 700), "pilot": slice(960, 1000), "test": slice(1000, 1400)}


def word_problems(split):
    """No problem is in two splits."""
    random, rows = Random(0), {}
    while len(rows) < SPLITS[split].stop:
        (wording, solve), a, b = random.choice(KINDS), random.randint(6, 12), random.randint(2, 5)
        rows[wording.format(name=random.choice(NAMES), things=random.choice(THINGS), a=a, b=b)] = solve(a, b)
    return [{"problem": problem, "answer": answer} for problem, answer in rows.items()][SPLITS[split]]
