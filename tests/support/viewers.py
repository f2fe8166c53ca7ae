"""The real programs that users look at results with. A test that needs a missing one is skipped."""

import io
import json
import os
import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1100,1000"
)


def programs(*names):
    found = [shutil.which(name) for name in names]
    if not all(found):
        pytest.skip(f"needs {' and '.join(names)} on PATH")
    return found


@contextmanager
def chromium():
    """A browser, whose console must stay free of errors."""
    browser, driver = programs("chromium", "chromedriver")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    for flag in FLAGS.split() + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    # With both paths given, selenium downloads nothing.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session
        assert session.get_log("browser") == []


def open_page(session, path):
    """Open a page that must show all its pictures, and ask for nothing outside itself."""
    session.get(path.as_uri())
    assert session.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")
    assert session.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)") == []


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), dtype=float)


def pvpython(script, *arguments):
    """Run a script in ParaView, and give the JSON on the last line that it prints."""
    command = [*programs("xvfb-run", "pvpython"), script, *arguments]
    command[1:1] = ["-a", "-s", "-screen 0 1280x1024x24 -noreset"]  # a reset can drop ParaView's connection
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, stdin=subprocess.DEVNULL)
    assert done.returncode == 0 and "ERR|" not in done.stderr, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
