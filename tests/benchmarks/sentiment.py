"""Train the finance sentiment model, and measure it on two public sets of labelled sentences.

    python -m tests.benchmarks.sentiment FOLDER [--train] [--model PROVIDER:MODEL] [--sample 200]

FOLDER holds FinancialPhraseBank_Sentences_AllAgree.txt (labelled by Malo, Sinha, Korhonen,
Wallenius and Takala 2014), and SEntFiN.csv (by Sinha, Kedas, Kumar and Malo 2022) with
SEntFiN_LICENSE.txt. PhraseBank's licence forbids commercial use, so it is only ever measured on.
--train rewrites the shipped weights. --model needs a workspace.
"""

import argparse
import json
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold

from tarebook import llm
from tarebook.agents import analysts
from tarebook.data.scores import FINANCE_SENTIMENT

LABELS = ("negative", "neutral", "positive")
# The threshold that VADER's authors give.
NEUTRAL_BAND = 0.05
WEIGHTS = Path(analysts.__file__).with_name(f"{FINANCE_SENTIMENT}.json")
# Chosen by cross-validation on SEntFiN alone, as was the length of a stem.
INVERSE_PENALTY, FEWEST_HEADLINES, SMALLEST_WEIGHT = 0.5, 2, 0.05
PROMPT = "Is this financial news negative, neutral or positive for the company's investors?\n\n"


class Label(BaseModel):
    sentiment: Literal["negative", "neutral", "positive"]


def labelled_sets(folder):
    lines = (folder / "FinancialPhraseBank_Sentences_AllAgree.txt").read_text("latin-1").split("\n")
    bank = [line.rsplit("@", 1) for line in lines if line]
    table = pd.read_csv(folder / "SEntFiN.csv")
    decisions = table["Decisions"].str.findall(rf": *'({'|'.join(LABELS)})'")
    # A headline about several entities has no one label.
    single = [(t, d[0]) for t, d in zip(table["Title"], decisions, strict=True) if len(d) == 1]
    columns = ["text", "label"]
    return {
        "PhraseBank": pd.DataFrame(bank, columns=columns),
        "SEntFiN": pd.DataFrame(single, columns=columns),
    }


def train(rows):
    """Each term's log-odds of bad and of good news against neutral, rounded as they are shipped."""
    counts = CountVectorizer(analyzer=lambda x: sorted(analysts.terms(x)), min_df=FEWEST_HEADLINES)
    fit = LogisticRegression(C=INVERSE_PENALTY, max_iter=500)
    fit.fit(counts.fit_transform(rows.text), rows.label)
    odds = (fit.coef_[[0, 2]] - fit.coef_[1]).T.round(2) + 0.0
    weights = dict(zip(counts.get_feature_names_out(), odds.tolist(), strict=True))
    return {
        "intercept": (fit.intercept_[[0, 2]] - fit.intercept_[1]).round(2).tolist(),
        "weights": {term: x for term, x in weights.items() if max(map(abs, x)) >= SMALLEST_WEIGHT},
    }


def finance(text, model=None):
    bad, good = analysts.finance_log_odds(text, model)
    return LABELS[np.argmax([bad, 0, good])]


def held_out(rows):
    """Each headline's label by a model that never saw it or a repeat of it: five folds."""
    guesses, wording = rows.label.copy(), rows.text.map(lambda x: str(sorted(analysts.terms(x))))
    folds = StratifiedGroupKFold(5, shuffle=True, random_state=0)
    for seen, unseen in folds.split(rows, rows.label, wording):
        model = train(rows.iloc[seen])
        guesses.iloc[unseen] = [finance(text, model) for text in rows.text.iloc[unseen]]
    return guesses


def vader(text):
    score = analysts.vader_tone(text)
    return LABELS[1 + (score >= NEUTRAL_BAND) - (score <= -NEUTRAL_BAND)]


def asked(text, model):
    try:
        reply = llm.ask(PROMPT + json.dumps(text), "agents", 40, schema=Label, link=model)
    except llm.NoReply:
        return "failed"
    return reply.parsed.sentiment


def measure(truth, guesses):
    """A failure counts as wrong."""
    f1 = [
        2
        * ((truth == one) & (guesses == one)).sum()
        / ((truth == one).sum() + (guesses == one).sum())
        for one in LABELS
    ]
    return {"accuracy": (truth == guesses).mean(), "macro_f1": sum(f1) / len(f1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--model")
    parser.add_argument("--sample", type=int, default=200)
    options = parser.parse_args()
    sets = labelled_sets(options.folder)
    if options.train:
        credit = {"trained_on": "SEntFiN 1.0, labelled by Sinha, Kedas, Kumar and Malo (2022)"}
        credit["licence"] = (options.folder / "SEntFiN_LICENSE.txt").read_text("utf-8")
        WEIGHTS.write_text(json.dumps(credit | train(sets["SEntFiN"]), separators=",:") + "\n")
    for name, whole in sets.items():
        labels = {
            "always neutral": whole.text.map(lambda text: "neutral"),
            "VADER": whole.text.map(vader),
            "finance": held_out(whole) if name == "SEntFiN" else whole.text.map(finance),
        }
        sample = whole.sample(options.sample, random_state=0)
        model = options.model and {options.model: sample.text.apply(asked, model=options.model)}
        for rows, tried in ((whole, labels), (sample, labels | (model or {}))):
            for method, every in tried.items():
                guesses = every[rows.index]
                accuracy, f1 = measure(rows.label, guesses).values()
                print(
                    f"{name}, {len(rows):,} sentences, {method}: accuracy {accuracy:.3f}, "
                    f"macro-F1 {f1:.3f}, {guesses.value_counts().to_dict()}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
