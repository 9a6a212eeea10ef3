"""The report and the explorer in real JupyterLab, in a window 800 px wide."""

import nbformat
import pytest
from lab import CHROMIUM, NO_CHROMIUM, PATIENCE, jupyter_lab
from playwright.sync_api import expect

pytestmark = pytest.mark.skipif(not CHROMIUM, reason=NO_CHROMIUM)

SETUP = "import torch, triton, triton.language as tl\n%load_ext tritonsan_nb"
BUGGY = """%%sanitize
@triton.jit
def row_sums(x, out, N, BLOCK: tl.constexpr):
    total = tl.zeros((BLOCK,), tl.float32)
    for k in range(0, N, BLOCK):
        total += tl.load(x + tl.program_id(0) * N + k + tl.arange(0, BLOCK))  # <img src=x onerror="window.ran=1">
    tl.store(out + tl.program_id(0), tl.sum(total))

row_sums[(4,)](torch.ones(4, 72), torch.empty(4), 72, BLOCK=16)"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def lab(folder):
    with jupyter_lab(folder, width=800, height=1600) as lab:
        yield lab


def drag_to_start(page, description):
    slider = page.locator(".widget-slider", has_text=description)
    handle = slider.locator(".noUi-handle, .ui-slider-handle")
    handle.hover()
    page.mouse.down()
    slider.locator(".widget-label").hover()
    page.mouse.up()


def fits_its_width(locator):
    script = (
        "root => [root, ...root.querySelectorAll('.tsn, .tsn-scroll')].every(e => e.scrollWidth <= e.clientWidth + 1)"
    )
    return locator.evaluate(script)


def test_a_slider_moves_the_variable_and_the_picture_and_a_saved_copy_keeps_the_finding(lab, folder):
    page = lab.page
    lab.run(SETUP, BUGGY)
    expect(page.locator(".tsn-headline")).to_contain_text("1 error", timeout=PATIENCE * 1000)
    explorer = page.locator(".tsn-explorer")
    variable, picture = explorer.locator(".tsn-variable[data-name=k] > div > code"), explorer.locator(".tsn-picture")
    expect(variable).to_have_text("64")
    expect(picture).to_contain_text("8 out of bounds")
    tile = picture.locator(".tsn-active-lanes").first
    at_the_witness = tile.bounding_box()

    drag_to_start(page, "k iteration")
    expect(variable).to_have_text("0")
    expect(picture).to_contain_text("0 out of bounds")
    assert tile.bounding_box()["x"] < at_the_witness["x"] - 50
    assert fits_its_width(explorer)

    explorer.get_by_text("Profile", exact=True).click()
    expect(explorer.locator(".tsn-access-table")).to_contain_text("1.25 KiB")
    assert fits_its_width(explorer)
    explorer.get_by_text("Source", exact=True).click()
    expect(explorer.locator(".tsn-listing")).to_contain_text('# <img src=x onerror="window.ran=1">')
    assert fits_its_width(explorer)
    assert page.evaluate("window.ran") is None

    # A copy that this Jupyter did not sign is not trusted, so it loses its style sheets and its SVG.
    lab.command("docmanager:save")
    saved = nbformat.read(folder / "run.ipynb", as_version=4)
    lab.open("copy.ipynb", [nbformat.v4.new_code_cell("%%sanitize", outputs=saved.cells[1].outputs)])
    report = page.locator(".jp-RenderedHTML", has_text="out-of-bounds load from x")
    expect(report.locator("style")).to_have_count(0)
    for summary in report.locator("summary").all():
        summary.click()
    expect(report.locator("img")).to_be_visible()
    assert report.locator("img").evaluate("image => image.naturalWidth") > 0
    expect(report.get_by_text("0 ≤ k < 72, step 16")).to_be_visible()
