"""What can be wrong with a symbol's as-traded history.

A value is corrected where another column proves the right one. A run stops where a column
contradicts a gain or loss, or where a jump is exactly reversed. Anything else only warns.
"""

from tarebook.data.checks import bars, cross_check, distributions, moves
from tarebook.data.history import History


def check(history: History) -> None:
    """Each check sees what those before it corrected, and passes over what they made a fault."""
    if not len(history.priced):
        history.flag("warning", "no prices", "there are no prices.")
        return
    bars.repair_closes(history)
    distributions.check(history)
    cross_check.check(history)
    bars.check_ranges(history)
    moves.check(history)
    cross_check.check_navs(history)
    bars.check_runs(history)
