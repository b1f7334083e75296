"""The made-up tables behind the saved samples. The recorded drift depends on them, so they never change.

The models were trained on `shifted=False`, with seed 0. NumPy keeps `RandomState`'s streams as they are.
"""

import numpy as np
import pandas as pd

CLASSES = np.array(["delay", "lost", "refund"])
SUBJECT_WORDS = ["late", "train", "wait", "bag", "lost", "seat", "money", "back", "ticket", "don't", "my"]
REVIEW_WORDS = ["Verspätung", "遅い", "поезд", "Straße", "perdu", "😡", "€", "remboursé", "très"]
SHOPS = 135  # past 128 levels, a categorical column is gathered


def _draw(random, choices, leaning):
    """One choice for each row. Half lean to the first, middle or last third, by `leaning` of 0, 1 or 2."""
    share = random.rand(len(leaning))
    share = np.where(random.rand(len(leaning)) < 0.5, share, (leaning + share) / 3)
    return np.array(choices, object)[(share * len(choices)).astype(int)]


def _sentences(random, words, leaning, length):
    columns = [_draw(random, words, leaning) for _ in range(length)]
    return [" ".join(row) for row in zip(*columns, strict=True)]


def _with_gaps(random, cells, share):
    return [None if random.rand() < share else cell for cell in cells]


def every_kind(rows, seed, shifted):
    """Dense, gathered and ignored columns in turn, with numbers and dates written as in Germany."""
    random = np.random.RandomState(seed)
    label = random.randint(3, size=rows)
    prices = 20 + 3 * label + 5 * shifted + 4 * random.randn(rows)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(30 * label + random.randint(200, size=rows), "D")
    colours = _draw(random, ["red", "Dark Green", "blue"], label)
    colours[:4] = ["mauve", "teal", "mauve", "ochre"]
    subjects = SUBJECT_WORDS
    if shifted:
        colours[4:40] = "violet"
        subjects = [*SUBJECT_WORDS, "strike", "again", "today"]
    return pd.DataFrame(
        {
            "id": np.arange(1, rows + 1),
            "subject": _with_gaps(random, _sentences(random, subjects, label, 5), 0.05),
            "price": _with_gaps(random, [f"{price:.2f}".replace(".", ",") for price in prices], 0.1),
            "shop": _draw(random, [f"shop-{number}" for number in range(SHOPS)], label),
            "colour": _with_gaps(random, colours, 0.1),
            "country": "CH",
            "day": _with_gaps(random, days.strftime("%d/%m/%Y"), 0.05 + 0.25 * shifted),
            "review": _sentences(random, REVIEW_WORDS, label, 4),
            "taste": _with_gaps(
                random, (random.randn(rows, 2) + 0.4 * label[:, None]).round(2).tolist(), 0.1
            ),
            "member": random.rand(rows) < 0.3 + 0.2 * label,
            "stops": random.randint(5, size=rows) + label,
            "topic": CLASSES[label],
        }
    )


def base_level(rows, seed, shifted):
    """Two classes, and few enough terms for a fit with no penalty."""
    random = np.random.RandomState(seed)
    label = random.randint(2, size=rows)
    return pd.DataFrame(
        {
            "plan": _with_gaps(random, _draw(random, ["basic", "Plus", "pro"], 2 * label), 0.1),
            "age": _with_gaps(random, (40 + 5 * label + 9 * shifted + 9 * random.randn(rows)).round(1), 0.1),
            "floor": _draw(random, ["1", "2", "3", "attic"], label + shifted),
            "left": np.array(["no", "yes"])[label],
        }
    )


def libsvm(rows, seed, shifted):
    """Lines whose indices have gaps."""
    random = np.random.RandomState(seed)
    lines = []
    for label in random.randint(3, size=rows):
        cells = [
            f"{index}:{random.rand() + 0.3 * label + shifted:.2f}"
            for place, index in enumerate([2, 3, 7, 10, 40, 1000])
            if random.rand() < (0.7 if place % 3 == label else 0.3)
        ]
        lines.append(" ".join([str(label), *cells]) + "\n")
    return "".join(lines)


def write_table(name, folder, rows, seed, shifted):
    """Write the table of this name, and give its path."""
    if name == "libsvm":
        path = folder / "rows.svm"
        path.write_text(libsvm(rows, seed, shifted))
    elif name == "base-level":
        path = folder / "rows.csv"
        base_level(rows, seed, shifted).to_csv(path, index=False)
    else:
        path = folder / "rows.parquet"  # a CSV file cannot hold a vector
        every_kind(rows, seed, shifted).to_parquet(path)
    return path
