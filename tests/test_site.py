"""The manual as a site, in a real browser."""

import functools
import http.server
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

import pytest
from selenium.webdriver.support.wait import WebDriverWait

from tests.browser import assert_page_fits

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Its address. The build fails on a broken link."""
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-d", folder], cwd=ROOT, check=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_site_builds_with_every_link_sound(site):
    with urllib.request.urlopen(f"{site}/search/search_index.json") as index:
        assert b"vacancy_energy" in index.read()


def test_every_page_fits_the_window(site, browser):
    for page in (ROOT / "docs").glob("*.md"):
        browser.get(f"{site}/{page.stem}.html")
        title = browser.find_element("tag name", "h1").text
        assert title and page.read_text("utf-8").startswith(f"# {title}")
        assert_page_fits(browser)


def test_the_search_leads_from_a_message_to_its_remedy(site, browser):
    browser.get(f"{site}/index.html?q=decimal+comma")
    found = WebDriverWait(browser, 60).until(
        lambda _: [
            link.text
            for link in browser.find_elements("css selector", ".md-search-result__link")
            if link.is_displayed() and "troubleshooting" in link.get_attribute("href")
        ]
    )
    assert "Troubleshooting" in found[0]
