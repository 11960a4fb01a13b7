import os
import shutil
from contextlib import closing

import pytest

from spamtune.daemon.loop import MOST_WATCHED, Watcher
from spamtune.daemon.survey import survey
from spamtune.files import TEMPORARY_SUFFIX
from tests.support.service import message, wait_for

pytestmark = pytest.mark.needs("spamassassin")


@pytest.fixture
def heard():
    return set()


@pytest.fixture
def watcher(heard):
    with closing(Watcher(lambda name, _: heard.add(name))) as watcher:
        yield watcher


def test_only_mail_and_rules_wake_the_daemon(site, watcher, heard):
    site.configure(folders={"spam": [str(site.root / "junk.mbox")]})
    site.file("ham", "old", message(1))
    watcher.follow(survey(site.config).directories)
    (site.ham / "old").read_bytes()
    # Events of one directory come in order, so each quiet file is followed by one that is heard.
    for name in ("site/bayes_journal", "site/x.cf", "unrelated", "junk.mbox", "ham/new"):
        (site.root / name).touch()
    wait_for(lambda: heard >= {"x.cf", "junk.mbox", "new"})
    assert heard == {"x.cf", "junk.mbox", "new"}


def test_a_folder_that_is_made_again_is_watched_again(site, watcher, heard):
    directories = survey(site.config).directories
    assert watcher.follow(directories)
    assert not watcher.follow(directories)
    shutil.rmtree(site.ham)
    site.ham.mkdir()
    wait_for(lambda: watcher.follow(directories))
    site.file("ham", "new", message(1))
    wait_for(lambda: "new" in heard)


def test_many_folders_do_not_use_up_the_users_watches(site, watcher):
    for user in range(200):
        (site.spam / str(user)).mkdir()
    site.configure(folders={"spam": [f"{site.spam}/*"]})
    before = len(os.listdir("/proc/self/task"))
    watcher.follow(survey(site.config).directories)
    assert 0 < len(os.listdir("/proc/self/task")) - before <= 2 * MOST_WATCHED


def test_a_survey_removes_what_a_kill_left_half_written(site):
    old, in_use = (site.state / f".{name}{TEMPORARY_SUFFIX}" for name in ("old", "in use"))
    for file in (old, in_use):
        file.touch()
    os.utime(old, (0, 0))
    survey(site.config)
    assert (old.exists(), in_use.exists()) == (False, True)
