import os
import shutil
from pathlib import Path

import pytest

# OpenMP and BLAS threads busy-wait, so workers that oversubscribe the cores run several times slower.
# The libraries read these variables on import, and subprocesses inherit them.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Tests also download through transformers, whose client overflows on a longer timeout: see `hub.MAX_TIMEOUT`.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", "10")), 2_000_000))

pytest_plugins = ["accessibility_fixtures", "language_model_fixtures"]

# Without these, Chromium sends background network requests on startup.
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

TESTS_DIRECTORY = Path(__file__).parent
# These start first, so that no worker is left with a long module when the others have finished.
LONGEST_MODULES = [
    "study/web/test_study.py",
    "qd/test_examples.py",
    "language_models/test_local.py",
    "features/text/test_ray.py",
]


def pytest_collection_modifyitems(items):
    longest_paths = {TESTS_DIRECTORY / name for name in LONGEST_MODULES}
    items.sort(key=lambda item: item.path not in longest_paths)


@pytest.fixture(scope="session", autouse=True)
def temporary_cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POPL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def browser():
    """Playwright's Browser for the headless Chromium on PATH. Open pages with `browser.new_page()`.

    Its scope is one module, because Playwright occupies this thread's event loop, which other tests may need.
    """
    executable_path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if executable_path is None:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable_path, args=[*OFFLINE_FLAGS, "--disable-gpu"])
        yield chromium
        chromium.close()
