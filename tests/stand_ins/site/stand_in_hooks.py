"""Turn a process's clock and Yahoo requests to the stand-ins that its environment names."""

import os
import re
from datetime import datetime

NOW = "STAND_IN_NOW"
YAHOO = "STAND_IN_YAHOO"


def install(patch):
    if NOW in os.environ:
        from tarebook import clock

        patch(clock, "now", lambda: datetime.fromisoformat(os.environ[NOW]))
    if YAHOO in os.environ:
        from curl_cffi.requests import Session
        from requests.cookies import create_cookie

        from tarebook.data.yahoo import client as yahoo

        send = Session.request

        def request(self, method, url, *arguments, **options):
            if url == "https://fc.yahoo.com":
                # Loopback cannot set Yahoo's cookie, and without it yfinance asks again each time.
                cookie = create_cookie("A3", "stand-in", domain=".yahoo.com", expires=2**32)
                self.cookies.jar.set_cookie(cookie)
            url = re.sub(r"^https://[\w.-]+\.yahoo\.com", os.environ[YAHOO], url)
            return send(self, method, url, *arguments, **options)

        patch(Session, "request", request)
        patch(yahoo, "RETRY_WAITS_SECONDS", (0,) * len(yahoo.RETRY_WAITS_SECONDS))
