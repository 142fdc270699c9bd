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
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
pytestmark = pytest.mark.browser


@pytest.fixture
def address(tmp_path):
    shutil.copy(ROOT / "notebooks" / NOTEBOOK, tmp_path)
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
    command = [sys.executable, "-m", "jupyterlab", *options]
    server = subprocess.Popen(command, cwd=tmp_path, env=os.environ | env)
    try:
        for _ in range(240):
            if list(tmp_path.glob(".RUNTIME/jpserver-*-open.html")):
                break
            time.sleep(0.5)
        (info,) = tmp_path.glob(".RUNTIME/jpserver-*.json")
        yield f"{json.loads(info.read_text())['url']}doc/tree/{NOTEBOOK}?token={token}"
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
        page = browser.new_page(viewport={"width": 1024, "height": 2600})
        page.set_default_timeout(120_000)
        page.goto(address)
        yield page
        browser.close()


def test_editing_the_program_and_moving_the_agent(page, tmp_path):
    def shows(text, screenshot):
        message = page.get_by_role("status").filter(has_text=text)
        message.wait_for()
        box = message.bounding_box()
        assert box["x"] >= 0 and box["x"] + box["width"] <= 1024
        page.screenshot(path=ROOT / "out" / "screenshots" / f"{screenshot}.png")

    session = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session"
    page.wait_for_function(f"{session}?.kernel?.status === 'idle'")
    page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
    shows("Drawn for product(24)", "1_start")

    editor = page.locator(".vael-editor")
    draw, picture = editor.get_by_role("button", name="Draw"), editor.locator("img")
    first = picture.get_attribute("src")
    text = editor.locator("textarea")
    text.fill(program("multiplication").replace("A * B", "A - (B"))
    draw.click()
    shows("line 4", "2_mistake")
    assert picture.get_attribute("src") == first

    mine = program("multiplication").replace("A * B", "A - B")  # as the notebook suggests
    text.fill(mine)
    draw.click()
    shows("Drawn for product(0)", "3_new_rule")
    assert picture.get_attribute("src") != first

    editor.get_by_role("button", name="Save program").click()
    shows("Saved as", "4_saved")
    assert (tmp_path / "out" / "explorer" / "program-1.pl").read_text() == mine

    board = page.locator("img[width='300']")
    start = board.screenshot()
    page.get_by_role("button", name="↑ up").click()
    shows("in cell 3", "5_moved")
    assert board.screenshot() != start
    page.get_by_role("button", name="← left").click()
    shows("no move left from cell 3", "6_edge")

    page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
    shows("The agent starts", "7_run_again")
    assert text.input_value() == mine
