"""Made-up texts whose classes show in the stems of their words."""

import numpy as np
import pandas as pd

STEMS = {"billing": ["refund", "charg", "invoic"], "shipping": ["deliver", "packag", "track"]}
STEMS["access"] = ["password", "unlock", "sign"]
ENDINGS = ["", "s", "ed", "ing", "er", "able"]
FILLERS = ["my", "the", "please", "why", "a", "café", "today", "not", "$"]


def tickets(rows=150, seed=0):
    """`team` depends on the `text` and, by a curve, on the `hour`. Each text has a word of its own."""
    random = np.random.default_rng(seed)
    teams = random.choice(list(STEMS), rows)
    texts = []
    for team in teams:
        topic = team if random.random() < 0.8 else random.choice(list(STEMS))
        own = "".join(random.choice(list("bcdfgjkqvwxz"), 9))
        words = [random.choice(STEMS[topic]) + random.choice(ENDINGS), own, *random.choice(FILLERS, 3)]
        texts.append(" ".join(random.permutation(words)))
    middle = random.normal(12, 1.5, rows)
    hours = np.where(teams == "billing", middle, middle + random.choice([-6, 6], rows))
    return pd.DataFrame({"text": texts, "hour": hours.round(1), "team": teams})
