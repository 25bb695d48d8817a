"""A market's findings as a person reads them."""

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


def text(market: Market) -> str:
    lines = [f"{market!r}."]
    for severity, heading in HEADINGS.items():
        if found := messages(market, severity):
            lines += ["", f"{heading}:", *(f"- {message}" for message in found)]
    return "\n".join([*lines, "", verdict(market)])
