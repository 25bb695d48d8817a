import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import tarebook as tb
from tarebook.data.specs import load_plan
from tarebook.errors import RuleError
from tarebook.market.view import Feed
from tarebook.sleeves.signals import SIGNALS, signal
from tests.markets import eventful, random_walks

DAYS = 800
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def market():
    plain = tb.load(random_walks(DAYS, 10))
    up, down, night, volume = np.exp(np.random.default_rng(1).random((4, DAYS, 10)) / 30)
    close = plain.close
    bars = {"high": close * up, "low": close / down, "open": close * night}
    return replace(plain, fields={"close": close, "volume": 1e6 * volume**30, **bars})


def last_view(market):
    return Feed(market).view(len(market.dates) - 1)


def left_over(s, days):
    fit = stats.linregress(s.m[-days:], s.r[-days:])
    return s.r[-days:] - fit.intercept - fit.slope * s.m[-days:]


def ratio(returns):
    return returns.mean() / returns.std()


def rsi(closes):
    changes = np.diff(closes)
    return 100 - 100 / (1 + changes[changes > 0].sum() / -changes[changes < 0].sum())


def downside(r, m):
    return stats.linregress(m[m < m.mean()], r[m < m.mean()]).slope


def coskewness(e, m):
    return np.mean(e * (m - m.mean()) ** 2) / (e.std() * m.var())


def delay(s):
    """Hou and Moskowitz's D1: one less the ratio of R-squared without the lags to that with."""
    design = np.column_stack([np.ones(252), *(s.m[-252 - lag :][:252] for lag in range(5))])
    fitted = design @ np.linalg.lstsq(design, s.r[-252:])[0]
    return 1 - stats.pearsonr(s.r[-252:], s.m[-252:])[0] ** 2 / (fitted.var() / s.r[-252:].var())


def abdi_ranaldo(s):
    close, middle = np.log(s.c), np.log(s.high * s.low) / 2
    squares = [4 * (close[t] - middle[t]) * (close[t] - middle[t + 1]) for t in range(-22, -1)]
    return np.mean([max(square, 0) ** 0.5 for square in squares])


# One symbol at a time: c is its closes, r its returns, m the market's and v its volume.
BY_HAND = {
    "momentum_12_1": lambda s: np.prod(1 + s.r[-252:-21]) - 1,
    "momentum_6_1": lambda s: np.prod(1 + s.r[-126:-21]) - 1,
    "intermediate_momentum": lambda s: np.prod(1 + s.r[-252:-126]) - 1,
    "residual_momentum": lambda s: ratio(left_over(s, 756)[-252:-21]),
    "sharpe_momentum": lambda s: ratio(s.r[-126:]),
    "steady_momentum": lambda s: (sum(s.r[-252:-21] > 0) - sum(s.r[-252:-21] < 0)) / 231,
    "overnight_momentum": lambda s: np.log(np.prod(s.open[-21:] / s.c[-22:-1])) / 21,
    "weekly_reversal": lambda s: 1 - s.c[-1] / s.c[-6],
    "monthly_reversal": lambda s: 1 - s.c[-1] / s.c[-22],
    "residual_reversal": lambda s: -left_over(s, 756)[-21:].mean() / left_over(s, 756).std(),
    "long_term_reversal": lambda s: 1 - np.prod(1 + s.r[-756:-252]),
    "oversold": lambda s: 1 - rsi(s.c[-15:]) / 100,
    "near_year_high": lambda s: s.c[-1] / max(s.c[-252:]),
    "above_average": lambda s: s.c[-1] / s.c[-200:].mean(),
    "average_distance": lambda s: s.c[-21:].mean() / s.c[-200:].mean(),
    "same_month": lambda s: np.mean([np.prod(1 + s.r[-n:][:21]) - 1 for n in (252, 504, 756)]),
    "low_volatility": lambda s: -s.r[-252:].std(),
    "low_residual_volatility": lambda s: -left_over(s, 21).std(),
    "low_best_day": lambda s: -max(s.r[-21:]),
    "low_skew": lambda s: -stats.skew(s.r[-21:]),
    "thin_left_tail": lambda s: sorted(s.r[-252:])[2],
    "low_beta": lambda s: -stats.linregress(s.m[-252:], s.r[-252:]).slope,
    "low_correlation": lambda s: -stats.pearsonr(s.m[-252:], s.r[-252:])[0],
    "downside_beta": lambda s: downside(s.r[-252:], s.m[-252:]),
    "low_coskewness": lambda s: -coskewness(left_over(s, 252), s.m[-252:]),
    "price_delay": delay,
    "illiquidity": lambda s: np.mean(abs(s.r[-252:]) / (s.v * s.c)[-252:]),
    "low_dollar_volume": lambda s: -np.log((s.v * s.c)[-42:-21].mean()),
    "steady_volume": lambda s: -stats.variation((s.v * s.c)[-756:].reshape(36, 21).sum(axis=1)),
    "volume_surge": lambda s: s.v[-5:].mean() / s.v[-50:-5].mean(),
    "wide_spread": abdi_ranaldo,
}


def test_there_are_thirty_one_and_the_manual_gives_each_source(repository):
    assert len(SIGNALS) == 31 and SIGNALS.keys() == BY_HAND.keys()
    manual = (repository / "docs" / "signals.md").read_text("utf-8")
    for name, entry in SIGNALS.items():
        assert re.search(rf"`{name}` .*{entry.source} \|", manual)


@pytest.mark.parametrize("name", BY_HAND)
def test_a_signal_is_its_formula(market, name):
    returns = market.table().pct_change()
    expected = []
    for column, symbol in enumerate(market.symbols):
        own = {field: values[:, column] for field, values in market.fields.items()}
        r, m = returns[symbol].to_numpy(), returns.mean(axis=1).to_numpy()
        expected.append(
            BY_HAND[name](SimpleNamespace(c=own["close"], v=own["volume"], r=r, m=m, **own))
        )
    assert SIGNALS[name](last_view(market)) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("name", SIGNALS)
def test_a_signal_is_unknown_without_history_and_survives_a_short_gap(market, name):
    assert np.isnan(SIGNALS[name](Feed(market).view(3))).all()
    fields = {field: values.copy() for field, values in market.fields.items()}
    for values in fields.values():
        values[:-4, 0] = values[-30:, 1] = values[-100, 2] = np.nan
    scores = SIGNALS[name](last_view(replace(market, fields=fields)))
    assert np.isnan(scores).tolist() == [True, True, *[False] * 8]


@pytest.mark.parametrize("name", SIGNALS)
def test_a_signal_names_the_fields_that_it_lacks(market, name):
    needs = SIGNALS[name].needs
    least = {field: market.fields[field] for field in ("close", *needs)}
    assert np.isfinite(SIGNALS[name](last_view(replace(market, fields=least)))).all()
    for field in needs:
        lacking = replace(market, fields={x: least[x] for x in least if x != field})
        with pytest.raises(RuleError, match=f"signal {name} needs .*no '{field}' field"):
            tb.backtest(signal, lacking, params={"name": name})


def test_no_signal_mistakes_a_split_for_a_move():
    table = eventful(DAYS, 6, gaps=False).drop(columns="nav")
    later = table.groupby("symbol").split.transform(lambda x: x.prod() / x.cumprod())
    prices = {name: table[name] / later for name in ("open", "high", "low", "close", "dividend")}
    unsplit = table.assign(**prices, volume=table.volume * later).drop(columns="split")
    views = last_view(tb.load(table, prices="as_traded")), last_view(tb.load(unsplit))
    assert (later != 1).any()
    for entry in SIGNALS.values():
        assert entry(views[0]) == pytest.approx(entry(views[1]), rel=1e-6, abs=0)


def test_flat_prices_and_zero_volume_give_no_infinite_score(market):
    flat = {field: np.full((DAYS, 10), 5.0 * (field != "volume")) for field in market.fields}
    for entry in SIGNALS.values():
        scores = entry(last_view(replace(market, fields=flat)))
        assert not np.isinf(scores).any() and (
            "volume" not in entry.needs or np.isnan(scores).all()
        )


@pytest.mark.parametrize(("fraction", "count"), [(0.01, 1), (0.26, 3), (1, 10)])
def test_the_rule_holds_the_best_fraction(market, fraction, count):
    losers = (market.close[-1] / market.close[-22]).argsort()[:count]
    weights = signal(last_view(market), "monthly_reversal", fraction)
    assert weights[losers] == pytest.approx(1 / count) and np.count_nonzero(weights) == count


def test_the_rule_refuses_what_it_does_not_know(market):
    with pytest.raises(RuleError, match=r"no signal 'beta'.*low_beta"):
        signal(last_view(market), "beta")
    for fraction in (0, 1.01):
        with pytest.raises(RuleError, match="fraction is"):
            signal(last_view(market), "low_beta", fraction)


def test_a_spec_trades_a_signal_from_its_first_full_window(workspace, market):
    spec = 'hypothesis = "h"\n[[sleeve]]\nrule = "signal"\nparams = { name = "low_beta" }\n'
    (workspace.research / "specs" / "calm.toml").write_text(spec)
    run = load_plan("calm").backtest(market)
    assert run.nav.equals(tb.backtest("signal", market, params={"name": "low_beta"}).nav)
    assert run.nav.index[0] == market.index[252] and (run.positions.iloc[1] > 0).sum() == 2
