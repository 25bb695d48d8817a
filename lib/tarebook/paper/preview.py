"""The orders that a run would send. Nothing here sends one, or writes to a book or a journal."""

from dataclasses import replace
from math import inf

from tarebook import clock
from tarebook.calendar import get_calendar
from tarebook.data.costs.quotes import NO_QUOTE, Quote
from tarebook.data.specs import load_plan
from tarebook.errors import TarebookError
from tarebook.harness.freezing.freeze import require_frozen
from tarebook.paper.broker import Broker, with_defaults
from tarebook.paper.day import Outcome
from tarebook.paper.journal import read_journal
from tarebook.paper.order_states import BrokerOrder, State
from tarebook.paper.proposal import BrokerView, propose_today
from tarebook.shadow import store
from tarebook.shadow.live import Live, open_history, open_live
from tarebook.shadow.runner import Runner
from tarebook.shadow.status import concern_of
from tarebook.workspace.events import read_events
from tarebook.workspace.folders import Workspace


def dry_run(workspace: Workspace, broker: Broker, spec: str) -> Outcome:
    """Any frozen spec's orders, in any mode, taking each stage to fill at its quotes."""
    require_frozen(plan := load_plan(spec))
    book, broker = store.book_path(workspace, plan.file.name, store.PAPER), with_defaults(broker)
    with read_journal(book) as journal:
        if journal.unfinished():
            raise TarebookError("The last run was cut short. Run `tarebook paper` to finish it.")
        last = journal.last_check()
    runner = Runner(book, plan, store.PAPER, workspace)
    source, priced = _source(runner, broker)
    view = BrokerView(broker, read_events(workspace), source.symbols)
    account = view.account()
    proposal = propose_today(runner, source, source.day, account)
    expected = proposal.carry(last) if last and source.state else None
    found = proposal.reconcile(view, account, expected, [])
    found.accept_if_rearmed()
    found.report_foreign()
    proposal, orders = proposal.with_findings(found), list[BrokerOrder]()
    # Today's cash and buying power say nothing of what the sells would free.
    unlimited = account._replace(cash=inf, buying_power=None)
    rebalance = replace(proposal.rebalance(view, found.check), read_account=lambda: unlimited)
    for stage in rebalance.stages():
        orders += stage([x.filled_at_quote() if x.state == State.INTENDED else x for x in orders])
    inputs = proposal.inputs
    due = f"{inputs.rebalance} rebalance" if inputs.rebalance else "no rebalance due"
    notes = [f"Dry run for {source.day}, at {priced}: {due}. Nothing was sent.", *found.notes]
    notes += [str(concern_of(note)) for note in inputs.notes]
    notes += [f"A real run would halt. {line}" for line in found.check.mismatches]
    return Outcome(None, notes + proposal.cuts, orders)


def _source(runner: Runner, broker: Broker) -> tuple[Live, str]:
    calendar = get_calendar(runner.plan.file.spec.calendar)
    if broker.is_open():
        today = str(calendar.next_day(calendar.last_closed_day(clock.now())))
        return open_live(runner, today, broker.quote_source()), "live quotes"
    book, (history, _) = runner.read(), open_history(runner)
    closes = zip(history.symbols, history.close[-1].tolist(), strict=True)
    quotes = {name: Quote(x) if x > 0 else Quote(None, problem=NO_QUOTE) for name, x in closes}
    today, events = str(calendar.next_day(history.dates[-1])), read_events(runner.workspace)
    source = Live(runner.plan, history, book, today, quotes, events=events)
    return source, f"the closes of {history.dates[-1]}"
