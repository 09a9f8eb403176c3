"""What a user does to a page. A card is named as in "explore-pfn"."""

import base64
import re

import numpy as np
from playwright.sync_api import expect

from workbench.benchmarks.serving import PAGE_IS_READY

_FOLLOW = """(path) => {
    history.pushState({}, "", path);
    dispatchEvent(new PopStateEvent("popstate"));
    scrollTo(0, 0);
}"""


def settle(tab):
    tab.wait_for_function(PAGE_IS_READY, polling=100)


def go_to(tab, path):
    """As one of the page's own tabs would, if a page is open."""
    if not tab.evaluate("Boolean(window.workbench?.page)"):
        return tab.goto(path, wait_until="commit")
    tab.evaluate(_FOLLOW, "/nowhere")
    expect(tab.locator("main")).to_have_count(0)
    tab.evaluate(_FOLLOW, path)


def visit(tab, path):
    go_to(tab, path)
    settle(tab)
    failed = tab.locator(".card.failed").all_inner_texts()
    assert not failed, failed


def card(tab, name):
    return tab.locator(f"#{name}-view")


def is_in_state(tab, name, state):
    expect(card(tab, name)).to_have_class(re.compile(rf"\b{state}\b"))


def show(tab, name):
    """Scroll to a card, which makes the page ask for it, and wait until it is drawn."""
    card(tab, name).evaluate("card => card.scrollIntoView()")
    is_in_state(tab, name, "ready")
    return card(tab, name)


def note(tab, name, slot=0):
    return tab.locator(f"#{name}-view-note{slot}")


def plotted(tab, name, expression, slot=0):
    """A JavaScript expression of `graph`, the card's Plotly element."""
    return tab.locator(f"#{name}-view-graph{slot}").evaluate(f"graph => {expression}")


def values(tab, name, trace, key):
    """The numbers of one trace, which the server sends as a typed array."""
    typed = plotted(tab, name, f"graph.data[{trace}].{key}")
    return np.frombuffer(base64.b64decode(typed["bdata"]), typed["dtype"])


def choose(tab, id, option):
    tab.locator(f".mantine-Input-wrapper:has(#{id})").click()
    tab.get_by_role("option", name=option, exact=True).click()


def press(tab, slider, key):
    tab.get_by_role("slider", name=slider, exact=True).press(key)


def hover_over(tab, locator):
    """Plotly takes clicks on a layer above its marks, and only after a hover."""
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    tab.mouse.move(x, y, steps=2)
    tab.wait_for_timeout(400)
    return x, y


def click_on(tab, locator):
    hover_over(tab, locator)
    tab.mouse.down()
    tab.mouse.up()


def download(tab, id):
    with tab.expect_download() as saving:
        tab.locator(f"#{id}").click()
    return saving.value.path()


def upload(tab, path, content, response, page="discover"):
    path.write_bytes(content)
    with tab.expect_file_chooser() as choosing:
        tab.locator(f"#{page}-upload").click()
    choosing.value.set_files(path)
    expect(tab.locator(f"#{page}-upload-message")).to_contain_text(response)
