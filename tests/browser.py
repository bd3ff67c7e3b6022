"""Headless Chromium, as wide as a desktop's window and then as a phone's."""

import os
import shutil

import pytest
from selenium import webdriver

# The browser is to load nothing but the pages under test.
_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
]


@pytest.fixture(params=[1200, 390], ids=["desktop", "phone"])
def browser(request):
    """A driver of Selenium's, with the window's `width` in pixels."""
    if not (program := shutil.which("chromedriver")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("install Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.arguments.extend(_FLAGS + ["--no-sandbox"] * (os.geteuid() == 0))
    with webdriver.Chrome(options, webdriver.ChromeService(program)) as driver:
        driver.width = request.param
        size = {"width": driver.width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        yield driver


def assert_page_fits(browser):
    """The page needs no scrolling sideways, and every picture has loaded and can be seen."""
    width, pictures = browser.execute_script(
        """document.querySelectorAll("details").forEach(details => details.open = true);
        return [document.documentElement.scrollWidth,
                [...document.images].map(image => [image.naturalWidth, image.width])]"""
    )
    assert width <= browser.width, browser.current_url
    assert all(natural > 600 and shown > 300 for natural, shown in pictures), browser.current_url
