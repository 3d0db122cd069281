"""A real browser, and a real server on loopback for it to visit."""

import shutil
import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn

HOSTILE = (
    "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
    r" $\text{<img src=x onerror='window.ran = 1'>} \href{javascript:window.ran=1}{x}$"
)
_OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    found = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if not found:
        pytest.skip("needs chromium on PATH")
    playwright.expect.set_options(timeout=90_000)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=found, args=_OFFLINE)
        yield browser
        browser.close()


@contextmanager
def tab(browser, **options):
    """A page that must end with no script error, nothing blocked, and nothing fetched from afar."""
    page = browser.new_page(**{"viewport": {"width": 1280, "height": 800}, **options})
    page.set_default_timeout(90_000)
    faults, addresses = [], []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.on("request", lambda request: addresses.append(request.url))
    yield page
    assert page.evaluate("window.ran") is None
    assert not faults
    assert all(one.startswith(("http://127.0.0.1:", "data:", "file:")) for one in addresses)
    page.close()


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
