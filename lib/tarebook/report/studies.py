"""The sections of a study's report. Each says what it found, or why it has nothing to show."""

import pickle
from pathlib import Path

import pandas as pd
from IPython.display import display

from tarebook.figures import growth_figure
from tarebook.figures import studies as figures
from tarebook.harness import robustness
from tarebook.harness.display import break_even, formatted, heading
from tarebook.harness.study import Study
from tarebook.harness.sweep import FORMATS
from tarebook.report import page
from tarebook.text import labelled, listed

SYMBOLS_SHOWN = 40
NO_GRID = "The spec's [study] has no grid, so there are no parameters to vary."


def saved(path: str) -> Study:
    """What `tarebook study` has just computed. A pickle runs code, so give no other file."""
    return pickle.loads(Path(path).read_bytes())


def promise(study: Study) -> None:
    page.say(f"Hypothesis: {study.spec.hypothesis}")
    page.table(study.checks.assign(met=study.checks.met.map({True: "yes", False: "no"})))
    for stamp in study.stamps:
        page.say(f"STAMP: {stamp}")


def data(study: Study, note: str = "") -> None:
    market = study.run.market
    priced = market.table().dropna(axis=1, how="all").columns
    page.say(f"{note} Symbols: {listed(priced, SYMBOLS_SHOWN)}.".strip())
    page.about(market)
    if not market.simulated:
        page.say(
            "For the like from Yahoo, name the symbols or a universe in the spec and run "
            f'"tarebook study {study.name} --data yahoo". Yahoo revises, so figures will differ.'
        )


def as_written(study: Study) -> None:
    run = study.run
    page.say(f"{heading(run)}.")
    page.bullets(
        ", ".join([sleeve.rule, *(f"{name} = {value}" for name, value in sleeve.params.items())])
        for sleeve in study.spec.sleeve
    )
    navs = {run.name: run.nav} | {k: x for k, x in study.baselines.items() if "volatility" not in k}
    title = _title(study, f"{study.name} against equal weight")
    display(growth_figure(run.nav.index.to_numpy(), navs, run.benchmark, title))
    page.table(formatted(run.summary))
    page.bullets([*run.notes[len(run.market.notes) :], break_even(run)])
    if study.baselines:
        navs = {"strategy": run.nav, "equal weight": run.benchmark} | study.baselines
        measures = {name: run.performance_of(nav.to_numpy()) for name, nav in navs.items()}
        page.table(formatted(pd.DataFrame(measures)).T)
    if study.spec.study.match_volatility:
        page.say("Volatility is matched with hindsight, by lending or borrowing at the cash rate.")


def walk_forward(study: Study) -> None:
    if study.walk is None or study.walk_verdict is None:
        return page.say(NO_GRID)
    terms, choices = study.spec.study, study.walk.choices
    window = "all the days so far" if terms.anchored else f"{terms.train:,} days"
    page.say(
        f"About every {terms.test:,} days the book switched to the variant with the best "
        f"information ratio over {window}, ending {terms.gap} days earlier. {study.walk.notes[0]} "
        f"The chosen variants led by {choices.train_active.mean():+.2%} a year on the days that "
        f"chose them, and by {study.walk_verdict.active_return:+.2%} on the days that followed."
    )
    page.say(study.walk_verdict.paragraph)
    return display(study.walk.figure())


def holdout(study: Study) -> None:
    if study.holdout is None:
        page.say("No days of this data are held out.")
    elif study.held_out is None:
        page.say(f"The days from {study.holdout} on are sealed. --open-holdout opens them, once.")
    else:
        page.say(f"A new book ran the spec from {study.holdout}. {study.held_out['paragraph']}")


def periods(study: Study) -> None:
    years = robustness.by_year(study.run).lead
    page.say(
        f"It was ahead in {(years > 0).sum()} of {len(years)} calendar years, short ones included. "
        f"The best was {years.idxmax()} ({years.max():+.1%}) and the worst {years.idxmin()} "
        f"({years.min():+.1%})."
    )
    display(figures.leads_figure(years, _title(study, "The lead in each year")))
    _table(robustness.by_sub_period(study.run))


def parameters(study: Study) -> None:
    if study.walk is None or study.neighbours is None:
        return page.say(NO_GRID)
    runs = study.walk.sweep
    leads, near = runs.table.active_return, study.neighbours.active_return
    page.say(
        f"{(leads > 0).sum():,} of the grid's {len(leads):,} variants were ahead. Of the "
        f"{len(near)} within one step of the spec, {(near > 0).sum()} were: "
        f"their leads run from {near.min():+.2%} to {near.max():+.2%} a year. All start on "
        f"{runs.returns.index[0]:%Y-%m-%d}, once the slowest can decide."
    )
    across, *down = runs.table.columns[: len(runs.grid.values)]
    rows = runs.table[down[0]].astype(str) if down else pd.Series("", leads.index, name="")
    cells = leads.groupby([rows, runs.table[across].astype(str)], sort=False).mean()
    averaged = ", averaged over the other parameters" if len(down) > 1 else ""
    title = _title(study, f"The lead across the grid{averaged}")
    return display(figures.grid_figure(cells.unstack(sort=False), title))


def rebalance_days(study: Study) -> None:
    leads = study.rebalance_days
    if leads.empty:
        return page.say("The spec trades every day, so there is no other day to try.")
    page.say(
        f"It was ahead on {(leads > 0).sum()} of {len(leads)} schedules. The choice of day alone "
        f"moves the lead from {leads.min():+.2%} to {leads.max():+.2%} a year."
    )
    title = _title(study, "The lead on each rebalance day")
    return display(figures.leads_figure(leads, title, study.verdict.active_return))


def chance(study: Study) -> None:
    books, own = study.random_portfolios, study.verdict.active_return
    if books.empty:
        return page.say("No random portfolios were run.")
    page.say(
        f"{(books.active_return >= own).sum():,} of {len(books):,} random portfolios did as well. "
        f"Their median lead was {books.active_return.median():+.2%} a year and their turnover "
        f"{books.turnover.median():.0%}, against the spec's {own:+.2%} and "
        f"{study.run.summary.strategy.turnover:.0%}."
    )
    title = _title(study, "The spec among random portfolios")
    return display(figures.chance_figure(books.active_return, own, title))


def factors(study: Study) -> None:
    if study.attribution is None:
        return page.say("No factors were given. --factors takes a file of Fama-French returns.")
    alpha = study.attribution.loc["alpha"]
    page.say(
        f"From {study.attribution.attrs['span']}, the factors leave {alpha.a_year:+.2%} a year of "
        f"the lead unexplained (t = {alpha.t:.1f}, which does not allow for the trials counted)."
    )
    return _table(study.attribution)


def _table(frame: pd.DataFrame) -> None:
    forms = FORMATS | {"loading": "{:+.2f}", "t": "{:+.1f}", "a_year": "{:+.2%}"}
    cells = {x.replace("_", " "): frame[x].map(forms[x].format, na_action="ignore") for x in frame}
    page.table(pd.DataFrame(cells))


def _title(study: Study, text: str) -> str:
    return labelled(text, study.run.market.simulated)
