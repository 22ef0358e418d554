"""Serves the demo's inbox from the installed package, and opens each page. It needs no client."""

import subprocess
import sys
from pathlib import Path
from signal import SIGINT
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

DEMO = Path(__file__).parents[1] / "examples/demo/inbox.py"
PAGES = {
    "/": "5 changes are waiting",
    "/memories": "9 memories",
    "/undo": "Preview",
    "/erase": "Ask to erase",
    "/scan?graph=support": "Found 1 credential",
    "/audit": "Verified",
    "/static/pages.css": ".report {",
    "/static/icon.svg": "<svg",
    "/openapi.json": "/v1/compile",
}

# With no variables, the demo sees no screen, and so leaves the one-time link to us.
with subprocess.Popen([sys.executable, DEMO], stderr=subprocess.PIPE, text=True, env={}) as demo:
    try:
        for line in demo.stderr:
            if "/login?" in line:
                break
            print(line, end="")
        else:
            sys.exit("the demo printed no link")
        browser, link = build_opener(ProxyHandler({}), HTTPCookieProcessor()), line.strip()
        browser.open(link, timeout=60).close()
        for path, words in PAGES.items():
            with browser.open(link.partition("/login")[0] + path, timeout=60) as page:
                assert words in page.read().decode(), path
    finally:
        demo.send_signal(SIGINT)
sys.exit(demo.returncode)
