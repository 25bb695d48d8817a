"""One loopback server that stands in for the SEC, FRED and a news feed."""

from tests.stand_ins.server import Server

FRED_KEY = "hush-fred-key"
IDENTITY = "Test User test@example.com"
_COLUMNS = ("form", "accessionNumber", "filingDate", "reportDate")


class Sources(Server):
    """`pages` maps a path to its body, or to a status. `series` maps a FRED id to its rows."""

    def __init__(self):
        super().__init__()
        self.pages = {"/files/company_tickers.json": {}}
        self.series = {}
        self.page_rows = 1000
        self.agents = set()

    def point(self, monkeypatch, folder):
        for name in ("EDGAR_LOCAL_DATA_DIR", "EDGAR_CACHE_DIR"):
            monkeypatch.setenv(name, str(folder))
        monkeypatch.setenv("EDGAR_IDENTITY", IDENTITY)
        monkeypatch.setenv("FRED_API_KEY", FRED_KEY)
        from edgar.httpclient import configure_http

        # edgartools ignores no_proxy, so this server is its proxy and gets whatever it sends.
        configure_http(proxy=self.url)
        # After that import, or edgartools would cache one test's pages for the next.
        for name in ("EDGAR_BASE_URL", "EDGAR_DATA_URL", "FRED_API_URL"):
            monkeypatch.setenv(name, self.url)

    def company(self, symbol, cik, name="Acme Widgets Inc.", facts=None):
        self.pages["/files/company_tickers.json"][symbol] = {
            "cik_str": cik,
            "ticker": symbol,
            "title": name,
        }
        if facts is not None:
            self.pages[f"/api/xbrl/companyfacts/CIK{cik:010d}.json"] = facts
        self._recent(cik)

    def file(self, cik, form, filed, text, period=""):
        recent = self._recent(cik)
        accession = f"{cik:010d}-00-{len(recent['form']):06d}"
        for column, value in zip(_COLUMNS, (form, accession, filed, period), strict=True):
            recent[column].append(value)
        folder = f"/Archives/edgar/data/{cik}/{accession.replace('-', '')}"
        self.pages[f"{folder}/{accession}.txt"] = text

    def _recent(self, cik):
        empty = {"filings": {"recent": {column: [] for column in _COLUMNS}}}
        return self.pages.setdefault(f"/submissions/CIK{cik:010d}.json", empty)["filings"]["recent"]

    def answer(self, method, path, query, headers, body):
        if path == "/series/observations":
            rows, first = self.series.get(query["series_id"], []), int(query["offset"])
            if isinstance(rows, int):
                return rows, {}
            return 200, {"count": len(rows), "observations": rows[first : first + self.page_rows]}
        if not path.startswith("/feed"):
            self.agents.add(headers["User-Agent"])
        page = self.pages.get(path, 404)
        return (page, "") if isinstance(page, int) else (200, page)


def form4(issuer, owner, *trades):
    """Each trade is a code, shares and a price."""
    lines = "".join(
        f"<nonDerivativeTransaction><transactionDate><value>2021-01-04</value></transactionDate>"
        f"<transactionCoding><transactionCode>{code}</transactionCode></transactionCoding>"
        f"<transactionShares><value>{shares}</value></transactionShares>"
        f"<transactionPricePerShare><value>{price}</value></transactionPricePerShare>"
        "</nonDerivativeTransaction>"
        for code, shares, price in trades
    )
    return (
        f"<XML><ownershipDocument><issuer><issuerCik>{issuer}</issuerCik></issuer><reportingOwner>"
        f"<reportingOwnerId><rptOwnerCik>{owner}</rptOwnerCik></reportingOwnerId></reportingOwner>"
        f"{lines}</ownershipDocument></XML>"
    )


def form13f(*positions):
    """Each position is a CUSIP, shares, their value, and "Put", "Call" or nothing."""
    lines = "".join(
        f"<infoTable><cusip>{cusip}</cusip><value>{value}</value><putCall>{option}</putCall>"
        f"<shrsOrPrnAmt><sshPrnamt>{shares}</sshPrnamt><sshPrnamtType>SH</sshPrnamtType>"
        "</shrsOrPrnAmt></infoTable>"
        for cusip, shares, value, option in positions
    )
    return f"<XML><informationTable>{lines}</informationTable></XML>"
