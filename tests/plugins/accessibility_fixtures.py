"""Accessibility checks of a Playwright page with axe-core."""

import pytest

# Preloading fetches the style sheets by XHR, which the report's Content-Security-Policy forbids.
AXE_OPTIONS = {"resultTypes": ["violations"], "preload": False}


@pytest.fixture(scope="session")
def assert_accessible():
    """Return a function that asserts that axe-core finds no violation on a page, in the light and dark color schemes.

    The page is left in the light scheme.
    """
    from axe_playwright_python.sync_playwright import Axe

    def assert_page_accessible(page):
        for color_scheme in "dark", "light":
            page.emulate_media(color_scheme=color_scheme)
            # Contrast is measured wrongly during a fade.
            page.evaluate("document.getAnimations().forEach((animation) => animation.finish())")
            results = Axe().run(page, options=AXE_OPTIONS)
            assert not results.violations_count, f"color_scheme={color_scheme}: {results.generate_report()}"

    return assert_page_accessible
