import pytest
from hypothesis import given
from hypothesis import strategies as st

from tarebook.paper.order_states import (
    FINAL,
    BrokerOrder,
    IllegalTransition,
    State,
    Update,
    apply_update,
    move,
)

SENT = BrokerOrder("id", "A", 100, 20, state=State.SENT)
LEGAL = {
    "intended": "sent dropped",
    "sent": "open filled cancelled expired rejected dropped",
    "open": "open filled cancelled expired rejected",
}


def update(state, filled, price=20.0):
    return Update("id", "A", State(state), filled, price)


@pytest.mark.parametrize("old", State)
def test_only_the_listed_transitions_are_legal(old):
    for new in State:
        if new in LEGAL.get(old, "").split():
            assert move(SENT._replace(state=old), new).state == new
        else:
            with pytest.raises(IllegalTransition, match=f"from {old} to {new}"):
                move(SENT._replace(state=old), new)
    assert (old in FINAL) == (old not in LEGAL)


@given(st.lists(st.integers(0, 3), max_size=12), st.sampled_from([1, -1]))
def test_updates_in_any_order_and_number_end_at_the_furthest(seen, side):
    totals = [("open", 0, 0), ("open", 30, 600), ("open", 70, 1404), ("filled", 100, 2010)]
    order = SENT._replace(quantity=100 * side)
    for state, shares, value in (totals[at] for at in seen):
        order = apply_update(order, update(state, shares * side, value / (shares or 1)))
    state, shares, value = totals[max(seen)] if seen else ("sent", 0, 0)
    assert (order.state, order.filled) == (state, shares * side)
    assert order.value == pytest.approx(value * side)


def test_a_cancelled_order_keeps_what_it_filled_and_ignores_older_news():
    order = apply_update(apply_update(SENT, update("open", 30)), update("cancelled", 40))
    assert (order.state, order.filled, order.value) == ("cancelled", 40, 800)
    assert (
        apply_update(order, update("open", 40))
        == apply_update(order, update("cancelled", 40))
        == order
    )


@pytest.mark.parametrize(
    ("first", "then"),
    [
        (("open", 30), ("cancelled", 20)),
        (("open", 30), ("filled", 99)),
        (("open", 30), ("open", 100.001)),
        (("open", 0), ("filled", -100)),
        (("cancelled", 30), ("open", 40)),
        (("cancelled", 30), ("filled", 100)),
    ],
)
def test_an_impossible_update_is_an_error(first, then):
    order = apply_update(SENT, update(*first))
    with pytest.raises(IllegalTransition):
        apply_update(order, update(*then))


def test_an_order_that_ends_complete_is_filled_and_may_have_its_price_corrected():
    order = apply_update(SENT, update("expired", 100))
    assert (order.state, order.value) == ("filled", 2000)
    order = apply_update(order, update("filled", 100, price=20.05)._replace(commission=1))
    assert (order.state, order.value, order.commission) == ("filled", 2005, 1)


def test_a_fill_waits_for_its_price():
    opened = apply_update(SENT, update("open", 0, price=0))
    assert apply_update(opened, update("filled", 100, price=0)) == opened
    assert opened.state == "open"
