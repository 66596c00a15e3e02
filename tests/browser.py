"""Lays a page out in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
needs_browser = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")


def look_at(folder, probe):
    """What `probe`, a page that measures another, has written into its <pre> as JSON."""
    (folder / "probe.html").write_text(probe)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom "
    flags += "--disable-background-networking --disable-component-update "
    flags += "--allow-file-access-from-files"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"  # it does not start as root otherwise
    profile, address = f"--user-data-dir={folder / 'profile'}", (folder / "probe.html").as_uri()
    shown = subprocess.run(
        [CHROMIUM, *flags.split(), profile, address], capture_output=True, check=True, timeout=120
    )
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", shown.stdout.decode())[1]))
