"""SEC company facts, Form 4 trades and 13F holdings. Each counts from the end of its filing date.

edgartools makes the requests, so they carry the user's identity and keep to the SEC's rate limit.
"""

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree import ElementTree

from tarebook.agents.evidence.archive import Record, end_of
from tarebook.errors import DataError
from tarebook.market.symbols import spelling

# For each figure, its US GAAP and IFRS concepts, the preferred one first.
CONCEPTS = {
    "revenue": (
        "Revenues",
        "RevenueFromContractWithCustomerExcludingAssessedTax",
        "RevenueFromContractWithCustomerIncludingAssessedTax",
        "RevenuesNetOfInterestExpense",
        "SalesRevenueNet",
        "Revenue",
    ),
    "income": ("NetIncomeLoss", "ProfitLoss"),
    "earnings per share": ("EarningsPerShareDiluted", "DilutedEarningsLossPerShare"),
    "cash flow": (
        "NetCashProvidedByUsedInOperatingActivities",
        "CashFlowsFromUsedInOperatingActivities",
    ),
    "assets": ("Assets",),
    "equity": ("StockholdersEquity", "Equity"),
}
OPEN_MARKET = {"P": 1, "S": -1}
# The `unit` of an amended line that is no open-market trade, and may withdraw one.
OFF_MARKET = "off market"
# The `unit` of a 13F amendment that adds to its quarter's report. Any other replaces it.
NEW_HOLDINGS = "NEW HOLDINGS"


class Filing(NamedTuple):
    cik: int
    form: str
    accession: str
    filed: str
    period: str


def sec_ticker(symbol: str) -> str:
    """As 13F holdings name a share, with no mark before its class: BRKB."""
    return re.sub(r"\W", "", spelling(symbol))


def companies() -> dict[str, tuple[int, str]]:
    """Today's CIK and name for each ticker."""
    listed = _get("BASE", "files/company_tickers.json").json().values()
    return {sec_ticker(row["ticker"]): (int(row["cik_str"]), row["title"]) for row in listed}


def with_earlier_ciks(cik: int) -> list[int]:
    """A company that forms a holding company or moves abroad leaves its past on its old CIK."""
    from edgar.reference.successors import get_predecessor_chain

    return [cik, *(earlier.cik for earlier in get_predecessor_chain(cik))]


def company_facts(symbol: str, cik: int) -> list[Record]:
    """Every filed value of the concepts above. A restatement is one more, with a later date."""
    reply = _get("DATA", f"api/xbrl/companyfacts/CIK{cik:010d}.json", optional=True)
    wanted = {concept for concepts in CONCEPTS.values() for concept in concepts}
    return [
        Record(
            *("fact", symbol, end_of(fact["filed"]), concept, fact["accn"]),
            *(fact["end"], fact.get("start", ""), unit, fact["val"]),
        )
        for taxonomy in (reply.json().get("facts", {}).values() if reply else ())
        for concept in wanted & taxonomy.keys()
        for unit, facts in taxonomy[concept]["units"].items()
        for fact in facts
    ]


def list_filings(cik: int, form: str, first: str, last: str) -> Iterator[Filing]:
    """A filer's filings of one form and its amendments, from each page that can have any."""
    index = _get("DATA", f"submissions/CIK{cik:010d}.json").json()["filings"]
    older = [
        _get("DATA", f"submissions/{page['name']}").json()
        for page in index.get("files", ())
        if page["filingTo"] >= first and page["filingFrom"] <= last
    ]
    for page in (index["recent"], *older):
        columns = (page[key] for key in ("form", "accessionNumber", "filingDate", "reportDate"))
        for filing in (Filing(cik, *row) for row in zip(*columns, strict=True)):
            if filing.form in (form, f"{form}/A") and first <= filing.filed <= last:
                yield filing


def submission(filing: Filing) -> str:
    folder = f"Archives/edgar/data/{filing.cik}/{filing.accession.replace('-', '')}"
    return _get("BASE", f"{folder}/{filing.accession}.txt").text


def insider_trades(symbol: str, filing: Filing, text: str) -> list[Record]:
    """Open-market buys and sells, in signed shares. Grants, gifts and exercises are no opinion.

    An amendment's lines are all kept, with the date of the filing that it amends as `start`.
    """
    # edgartools' own Form 4 reader would make a further request for each owner.
    _, form = _document(text, "ownershipDocument")
    if _amount(form.findtext("issuer/issuerCik", "0").strip()) != filing.cik:
        return []  # The company filed it as an owner of another.
    owner = form.findtext("reportingOwner/reportingOwnerId/rptOwnerCik", "").strip()
    amends = ""
    if filing.form.endswith("/A"):
        amends = form.findtext("dateOfOriginalSubmission", "").strip()[:10] or filing.filed
    records = []
    for line, trade in enumerate(form.iter("nonDerivativeTransaction")):
        sign = OPEN_MARKET.get(trade.findtext(".//transactionCode", "").strip())
        shares, price, day = (
            trade.findtext(f".//transaction{field}/value", "").strip()
            for field in ("Shares", "PricePerShare", "Date")
        )
        if shares and (sign or amends):
            where = ("trade", symbol, end_of(filing.filed), owner, f"{filing.accession}:{line}")
            unit, signed = "" if sign else OFF_MARKET, (sign or 1) * _amount(shares)
            records.append(Record(*where, day[:10], amends, unit, signed, _amount(price or "0")))
    return records


def holdings(filing: Filing, text: str) -> list[Record]:
    """A manager's shares by ticker, without options or debt, and the report itself."""
    from edgar.thirteenf.parsers.infotable_xml import parse_infotable_xml

    document, parsed = _document(text, "informationTable")
    # edgartools would take an amount that it cannot read for zero.
    for tag in ("value", "sshPrnamt"):
        for cell in parsed.iterfind(f".//{{*}}{tag}"):
            _amount((cell.text or "").strip())
    table = parse_infotable_xml(document)
    if table.empty:
        raise DataError("its table of holdings is empty")
    table = table[(table.PutCall == "") & (table.Type == "Shares") & (table.SharesPrnAmount > 0)]
    totals = table.groupby("Ticker")[["SharesPrnAmount", "Value"]].sum()
    about = (end_of(filing.filed), str(filing.cik), filing.accession, filing.period)
    adds = re.search(rf"amendmentType>\s*{NEW_HOLDINGS}", text)
    return [Record("report", "", *about, unit=NEW_HOLDINGS if adds else "")] + [
        Record("holding", sec_ticker(ticker), *about, value=float(shares), price=value / shares)
        for ticker, shares, value in totals.itertuples()
    ]


def _document(text: str, root: str) -> tuple[str, ElementTree.Element]:
    """The XML within a submission, as text and parsed. Half of one would read as a sale."""
    opened = re.search(rf"<((?:\w+:)?{root})\b", text)
    if opened is None:
        raise DataError(f"it has no {root} in XML")
    body, closing, _ = text[opened.start() :].rpartition(f"</{opened[1]}>")
    try:
        return body + closing, ElementTree.fromstring(body + closing)
    except ElementTree.ParseError as cause:
        raise DataError(f"its {root} is broken XML ({cause})") from None


def _amount(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,20}(\.[0-9]*)?|\.[0-9]+", text):
        raise DataError(f"it has {text[:20]!r} where an amount should be")
    return float(text)


def _get(host: str, path: str, *, optional: bool = False) -> Any:
    from edgar.httprequests import get_with_retry

    default = {"BASE": "https://www.sec.gov", "DATA": "https://data.sec.gov"}[host]
    reply = get_with_retry(f"{os.environ.get(f'EDGAR_{host}_URL', default).rstrip('/')}/{path}")
    if optional and reply.status_code == 404:
        return None
    if reply.status_code not in (200, 304):
        raise DataError(f"the SEC answered {reply.status_code} for {path}")
    return reply
