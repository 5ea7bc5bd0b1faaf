import os
import shutil

import pytest


@pytest.fixture(scope="session")
def hostile_texts():
    """Markup, a right-to-left text and a 5,000-character text, which a page must all show verbatim."""
    return [
        '</script><img src=x onerror="document.title=1"><b id="injected">bold</b> & {{ 7 * 7 }}',
        "مرحبا بالعالم، هذا رأي طويل بعض الشيء",
        "x" * 2500 + " word" * 499 + " end.",
    ]


@pytest.fixture
def open_page(browser):
    """Return a function that opens a file. The test fails if a page logs, fetches or overflows its viewport."""
    context, errors = browser.new_context(), []

    def open_file(path, width=1200):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: request.url == path.as_uri() or errors.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_file
    overflows = [page.evaluate("document.documentElement.scrollWidth - innerWidth") for page in context.pages]
    context.close()
    assert not errors
    assert not any(overflow > 0 for overflow in overflows)


@pytest.fixture(scope="module")
def firefox():
    """Selenium's driver for the headless Firefox on PATH."""
    executable, driver = shutil.which("firefox"), shutil.which("geckodriver")
    if not (executable and driver):
        pytest.skip("needs firefox and geckodriver on PATH")
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = os.path.realpath(executable)
    options.add_argument("-headless")
    options.add_argument("-offline")  # otherwise it sends background requests
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        yield browser
