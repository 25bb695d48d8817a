import pytest

from tarebook.llm.comments import MAX_CHARACTERS, check_figures

FACTS = "Week 2021-W23, to 2021-06-11: trend -0.52%, equal weight +1.30%; 3 trades, $1,204.50 paid."


@pytest.mark.parametrize(
    "text",
    [
        "One week proves nothing.",
        "In 2021-W23 it returned -0.52%, against 1.30% for equal weight.",
        "It made \u22120.52 percent, or minus 0.52%, against +1.3%.",
        "Three trades cost $1204.5, which is 1,204.50 dollars, by 2021-06-11.",
        "x" * MAX_CHARACTERS,
    ],
)
def test_figures_from_the_facts_pass_however_they_are_spelled(text):
    assert check_figures(text, FACTS) is None


@pytest.mark.parametrize(
    "figure",
    [
        *("0.52%", "+0.52%", "-1.30%", "-0.5%", "1.82%", ".9%", "-$1,204.50", "$-1,204.50"),
        *("3%", "$3", "3x", "3 bps", "3 times", "three percent", "one percent", "1.30", "$1,204"),
        *("11", "2021", "2021-06-12", "2021-W24", "3e3", "\uff17", "\u0667", "\u00bd"),
        *("seven", "twelve", "forty", "fifteen", "3 million", "doubled", "half", "tenfold"),
    ],
)
def test_any_other_figure_makes_the_reply_unusable(figure):
    with pytest.raises(ValueError, match="not among the facts"):
        check_figures(f"The book made {figure} this week.", FACTS)


def test_a_long_reply_is_no_short_commentary():
    with pytest.raises(ValueError, match="longer than"):
        check_figures("x" * (MAX_CHARACTERS + 1), FACTS)
