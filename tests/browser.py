"""Helpers that inspect a page in headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def open_page(path):
    """Yield the page, and a list that records its external requests, console messages, errors and dialogs."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as browser:
        page, events = browser.new_page(viewport={"width": 1280, "height": 900}, offline=True), []

        def record_request(request):
            if request.url != path.as_uri() and not request.url.startswith("data:"):
                events.append(request.url)

        page.on("request", record_request)
        for event_name in ("console", "pageerror", "dialog"):
            page.on(event_name, lambda payload: events.append(str(payload)))
        page.goto(path.as_uri())
        yield page, events


def measure_overflow(page, width, media="screen"):
    """Return the number of pixels by which the page is wider than the viewport."""
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 900})
    return page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")


def find_broken_images(page):
    return page.evaluate("[...document.images].filter(image => !image.naturalWidth).map(image => image.alt)")
