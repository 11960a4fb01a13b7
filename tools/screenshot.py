"""Take docs/report.png from the demo's report. It needs Chromium.

python -m tools.screenshot
"""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from tools.reference import DOCS

WIDTH = 1000

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        report = Path(folder, "demo.html")
        subprocess.run([sys.executable, "-m", "spamtune", "demo", "--output", report], check=True)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 2 * WIDTH})
        page.goto(report.as_uri())
        chart = page.locator("#scores .card").first.bounding_box()
        height = chart["y"] + chart["height"] + 14
        picture = page.screenshot(clip={"x": 0, "y": 0, "width": WIDTH, "height": height})
    small = Image.open(io.BytesIO(picture)).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    small.save(DOCS / "report.png", optimize=True)
