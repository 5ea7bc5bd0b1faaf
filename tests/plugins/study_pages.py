"""Actions on the pages of `popl ask --web`. Each waits until the page accepts input, as a person would."""

from playwright.sync_api import expect

PHONE_VIEWPORT = {"width": 320, "height": 568}
FIT_TIMEOUT_MS = 120_000

# Playwright's own waits poll with a backoff, which would add 0.3 s to every action.
_WAIT_UNTIL_IDLE = """() => new Promise((resolve, reject) => {
    const checkIdle = () => document.querySelector("body[data-busy=false]:not(:has([data-loading=true]))") && resolve();
    new MutationObserver(checkIdle).observe(document.body, { attributes: true, subtree: true });
    setTimeout(reject, 30_000, new Error("data-busy stayed true"));
    checkIdle();
})"""


def wait_until_idle(page):
    page.evaluate(_WAIT_UNTIL_IDLE)


def open_page(page, url):
    page.goto(url)
    wait_until_idle(page)
    return page


def press_key(page, key):
    wait_until_idle(page)
    page.keyboard.press(key)


def click_button(page, name, **options):
    wait_until_idle(page)
    page.get_by_role("button", name=name, **options).first.click()


def expect_answer_count(page, count):
    wait_until_idle(page)
    expect(page.locator("#answer-count")).to_contain_text(f"{count or 'No'} answer")


def expect_title(page, title):
    expect(page.get_by_role("heading", level=1)).to_have_text(title)


def get_option_texts(page):
    return page.locator(".content").all_text_contents()


def hold_requests(page, pattern):
    """Return a list that collects the routes of the matching requests, which stall until they are continued."""
    routes = []
    page.route(pattern, lambda route: routes.append(route))
    return routes


def drop_reply(route):
    """The server handles the request, but the page gets a connection error."""
    route.fetch()
    route.abort()


def assert_fits_viewport(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def get_accessibility_nodes(page):
    """Return the nodes of Chromium's accessibility tree, breadth first, as dicts of role, name and properties."""
    nodes = page.context.new_cdp_session(page).send("Accessibility.getFullAXTree")["nodes"]
    return [
        {"role": node["role"]["value"], "name": node.get("name", {}).get("value", "")}
        | {entry["name"]: entry["value"].get("value") for entry in node["properties"]}
        for node in nodes
        if not node["ignored"]
    ]


def get_focused_node(page):
    """Return the role and name of the focused element. The role is "RootWebArea" if the body has the focus."""
    node = [node for node in get_accessibility_nodes(page) if node.get("focused")][-1]
    return node["role"], node["name"]
