"""A market's findings as a person reads them."""

import pandas as pd

from tarebook.market.market import Market

HEADINGS = {
    "fault": "Faults, which stop a run that includes their symbol",
    "corrected": "Corrected",
    "note": "Notes",
    "warning": "Warnings, which stop nothing",
}


def messages(market: Market, severity: str) -> list[str]:
    return [finding.message for finding in market.findings if finding.severity == severity]


def counts(market: Market) -> dict[str, int]:
    return {severity: len(messages(market, severity)) for severity in HEADINGS}


def verdict(market: Market) -> str:
    found = counts(market)
    return (
        f"{market.source} {'cannot be traded as it is' if found['fault'] else 'can be traded'}. "
        f"Faults: {found['fault']:,}; corrected: {found['corrected']:,}; "
        f"warnings: {found['warning']:,}."
    )


def by_kind(market: Market) -> pd.DataFrame:
    """How many findings there are of each kind and severity."""
    pairs = [(finding.kind, finding.severity) for finding in market.findings]
    table = pd.DataFrame(pairs, columns=["kind", "severity"])
    return pd.crosstab(table.kind, table.severity).reindex(columns=list(HEADINGS), fill_value=0)


def text(market: Market) -> str:
    lines = [f"{market!r}."]
    for severity, heading in HEADINGS.items():
        if found := messages(market, severity):
            lines += ["", f"{heading}:", *(f"- {message}" for message in found)]
    return "\n".join([*lines, "", verdict(market)])
