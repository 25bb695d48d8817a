"""Look at the account, and at the orders that a run would send. Nothing here writes or sends."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tarebook import clock
from tarebook.calendar import get_calendar
from tarebook.data.specs import load_plan
from tarebook.errors import TarebookError
from tarebook.harness.freeze import require_frozen
from tarebook.harness.plan import Plan
from tarebook.paper.broker import Account, Broker
from tarebook.paper.day import Outcome, prepare
from tarebook.paper.journal import read_journal
from tarebook.paper.order_states import State, Ticket
from tarebook.paper.reconcile import reconcile_day
from tarebook.shadow import store
from tarebook.shadow.live import Live, open_history, open_live
from tarebook.shadow.records import Served
from tarebook.shadow.runner import Runner
from tarebook.workspace.folders import Workspace


def dry_run(workspace: Workspace, broker: Broker, spec: str) -> Outcome:
    """Any frozen spec's orders, in any mode, taking the sells to fill at their quotes."""
    require_frozen(plan := load_plan(spec))
    book = store.book_path(workspace, plan.file.name, store.PAPER)
    with read_journal(book) as journal:
        if journal.unfinished():
            raise TarebookError("The last run was cut short. Run `tarebook paper` to finish it.")
        last = journal.last_check()
    source, today, priced = _source(plan, broker)
    account = broker.account(source.symbols)
    with TemporaryDirectory() as scratch:
        runner = Runner(book if book.exists() else Path(scratch) / book.name, plan, store.PAPER)
        day = prepare(runner, source, today, account)
    day, check = reconcile_day(day, account, last if day.before else None)
    sells = day.sells(broker, account)
    sold = [_filled(x) if x.state == State.INTENDED else x for x in sells]
    cash = account.cash - sum(ticket.value for ticket in sold)
    buys = day.buys(broker, Account(account.number, cash, {}), sold)
    due = f"{day.inputs.rebalance} rebalance" if day.inputs.rebalance else "no rebalance due"
    notes = [f"Dry run for {today}, at {priced}: {due}. Nothing was sent.", *day.inputs.notes]
    notes += [f"A real run would halt. {line}" for line in check.mismatches]
    return Outcome(None, notes + day.cuts, sells + buys)


def _source(plan: Plan, broker: Broker) -> tuple[Live, str, str]:
    calendar = get_calendar(plan.file.spec.calendar)
    if broker.is_open():
        today = str(calendar.next_day(calendar.last_closed_day(clock.now())))
        return open_live(plan, today), today, "live quotes"
    history, _ = open_history(plan)
    closes = zip(history.symbols, history.close[-1].tolist(), strict=True)
    served = {name: Served(x) if x > 0 else Served(None, problem="no close") for name, x in closes}
    today = str(calendar.next_day(history.dates[-1]))
    return Live(plan, history, today, {}, served), today, f"the closes of {history.dates[-1]}"


def _filled(sell: Ticket) -> Ticket:
    return sell._replace(state=State.FILLED, filled=sell.quantity, value=sell.quantity * sell.quote)
