import os
import shutil

import pytest

from tests.hosts.guest import Guest

_PROGRAMS = ("mmdebstrap", "eatmydata", "systemd-nspawn")


@pytest.fixture(scope="session", autouse=True)
def _can_boot_guests():
    missing = [program for program in _PROGRAMS if not shutil.which(program)]
    if missing or os.geteuid():
        pytest.exit(f"guests need {', '.join(missing) or 'root'}: see docs/development.md", 1)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A failure shows the journal of each guest that the test got as a fixture."""
    report = yield
    if report.failed and call.when == "call":
        for guest in item.funcargs.values():
            if isinstance(guest, Guest):
                report.sections.append(("the guest's journal", guest.journal()))
    return report
