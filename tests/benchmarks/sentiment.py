"""Accuracy and macro-F1 on two public sets of human-labelled sentences.

    python -m tests.benchmarks.sentiment FOLDER [--model PROVIDER:MODEL] [--sample 200]

FOLDER holds FinancialPhraseBank_Sentences_AllAgree.txt (Malo, Sinha, Korhonen, Wallenius and
Takala 2014) and SEntFiN.csv (Sinha, Kedas, Kumar and Malo 2022). A model needs a workspace.
"""

import argparse
import json
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import BaseModel

from tarebook import llm
from tarebook.agents.sentiment import tone

LABELS = ("negative", "neutral", "positive")
# The threshold that VADER's authors give.
NEUTRAL_BAND = 0.05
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


def keyless(text):
    score = tone(text)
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
    parser.add_argument("--model")
    parser.add_argument("--sample", type=int, default=200)
    options = parser.parse_args()
    methods = {"always neutral": lambda text: "neutral", "VADER": keyless}
    model = {options.model: lambda text: asked(text, options.model)} if options.model else {}
    for name, whole in labelled_sets(options.folder).items():
        sample = whole.sample(options.sample, random_state=0)
        for rows, tried in ((whole, methods), (sample, methods | model)):
            for method, label in tried.items():
                guesses = rows.text.map(label)
                accuracy, f1 = measure(rows.label, guesses).values()
                print(
                    f"{name}, {len(rows):,} sentences, {method}: accuracy {accuracy:.3f}, "
                    f"macro-F1 {f1:.3f}, {guesses.value_counts().to_dict()}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
