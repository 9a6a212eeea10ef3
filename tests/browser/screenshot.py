"""`make screenshot`: photographs the tour's buggy matmul in JupyterLab, for the README."""

import sys
import tempfile
from pathlib import Path

import nbformat
from lab import CHROMIUM, NO_CHROMIUM, jupyter_lab

ROOT = Path(__file__).parents[2]
PICTURE = ROOT / "docs" / "explorer.png"


def main():
    if not CHROMIUM:
        sys.exit(NO_CHROMIUM)
    cells = nbformat.read(ROOT / "notebooks" / "tour.ipynb", as_version=4).cells
    setup, proved, twin, *_ = (cell.source for cell in cells if cell.cell_type == "code")
    with tempfile.TemporaryDirectory() as folder, jupyter_lab(Path(folder), 1130, 3600, scale=1.5) as lab:
        lab.run(setup, proved, twin)
        output = lab.page.locator(".jp-OutputArea", has=lab.page.locator(".tsn-faulty"))
        output.locator(".tsn-variable").first.wait_for()
        whole, report = output.bounding_box(), output.locator(".tsn-headline").bounding_box()
        margin = 10
        clip = {
            "x": report["x"] - margin,
            "y": whole["y"] - margin / 2,
            "width": whole["x"] + whole["width"] - report["x"] + margin + 2,
            "height": whole["height"] + margin,
        }
        lab.page.screenshot(path=PICTURE, clip=clip)
    print(f"wrote {PICTURE.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
