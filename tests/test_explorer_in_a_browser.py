"""The explorer in real JupyterLab. Screenshots go to out/screenshots/."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from vael_lib.tasks.task import program

ROOT = Path(__file__).parent.parent
NOTEBOOK = "18_explorer.ipynb"
WIDTH = 800
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
pytestmark = pytest.mark.browser


@pytest.fixture
def address(tmp_path):
    """What `make lab` serves, from a copy of the notebooks and the docs."""
    for name in "notebooks", "docs":
        shutil.copytree(ROOT / name, tmp_path / name)
    folders = "CONFIG", "DATA", "RUNTIME"
    env = {f"JUPYTER_{name}_DIR": str(tmp_path / f".{name}") for name in folders}
    env["VAEL_OUT"] = str(tmp_path / "out")
    token = secrets.token_hex()
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        f"--IdentityProvider.token={token}",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    variables = f"BIN={Path(sys.executable).parent}", f"ARGS={' '.join(options)}"
    make = ["make", "--silent", "--file", ROOT / "Makefile", "lab", *variables]
    server = subprocess.Popen(make, cwd=tmp_path, env=os.environ | env)
    try:
        for _ in range(240):
            if list(tmp_path.glob(".RUNTIME/jpserver-*-open.html")):
                break
            time.sleep(0.5)
        (info,) = tmp_path.glob(".RUNTIME/jpserver-*.json")
        yield f"{json.loads(info.read_text())['url']}lab/tree/notebooks/{NOTEBOOK}?token={token}"
    finally:
        server.terminate()
        server.wait(60)


@pytest.fixture
def page(address):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "This test needs chromium on PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": WIDTH, "height": 3000})
        page.set_default_timeout(120_000)
        page.goto(address)
        yield page
        browser.close()


def shows(page, text, screenshot):
    message = page.get_by_role("status").filter(has_text=text)
    message.wait_for()
    box = message.bounding_box()
    assert box["x"] >= 0 and box["x"] + box["width"] <= WIDTH
    page.screenshot(path=ROOT / "out" / "screenshots" / f"{screenshot}.png")


def command(page, name):
    page.evaluate(f"void window.jupyterapp.commands.execute('{name}')")


def edit_the_program(page, out):
    editor = page.locator(".vael-editor")
    picture, text = editor.locator("img"), editor.locator("textarea")
    first = picture.get_attribute("src")

    def draw(right, wrong):
        text.fill(program("multiplication").replace(right, wrong))
        editor.get_by_role("button", name="Draw").click()

    draw("A * B", "A * B, A <= B")
    shows(page, 'Line 4 has "<="', "2_mistake")
    assert picture.get_attribute("src") == first
    draw("query", "qeury")
    shows(page, "Is query/1 meant?", "3_no_query")
    draw("R is", "R =")
    shows(page, "Write R is A*B", "4_not_computed")
    draw("R is A * B", "R is B * A")
    shows(page, "Drawn for product(24)", "5_mended")

    draw("R is", "between(1, 999, C), between(1, 999, D), C < -D, R is")
    shows(page, "Working", "6_heavy")
    page.wait_for_timeout(2000)
    command(page, "notebook:interrupt-kernel")
    shows(page, "Interrupted", "7_interrupted")

    draw("A * B", "A - B")  # as the notebook suggests
    shows(page, "Drawn for product(0)", "8_new_rule")
    assert picture.get_attribute("src") != first
    editor.get_by_role("button", name="Save program").click()
    shows(page, "Saved as", "9_saved")
    assert (out / "explorer" / "program-1.pl").read_text() == text.input_value()
    return text.input_value()


def move_the_agent(page):
    board = page.locator("img[width='300']")
    start = board.screenshot()
    page.get_by_role("button", name="↑ up").click()
    shows(page, "in cell 3", "10_moved")
    assert board.screenshot() != start
    page.get_by_role("button", name="← left").click()
    shows(page, "no move left from cell 3", "11_edge")


def test_the_explorer_in_a_narrow_window(page, tmp_path):
    session = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session"
    page.wait_for_function(f"{session}?.kernel?.status === 'idle'")
    command(page, "notebook:run-all-cells")
    shows(page, "Drawn for product(24)", "1_start")
    shows(page, "The agent starts", "1_start")
    clipped = "buttons => buttons.filter(b => b.scrollWidth > b.clientWidth).map(b => b.innerText)"
    assert page.locator(".widget-button").evaluate_all(clipped) == []

    mine = edit_the_program(page, tmp_path / "out")
    move_the_agent(page)
    command(page, "notebook:run-all-cells")
    shows(page, "The agent starts", "12_run_again")
    assert page.locator(".vael-editor textarea").input_value() == mine

    page.get_by_role("link", name="the language").click()
    page.get_by_role("heading", name="The circuit").wait_for()
    page.screenshot(path=ROOT / "out" / "screenshots" / "13_docs.png")
