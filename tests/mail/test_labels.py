"""What happens to labels as mail is copied, moved and deleted between intakes."""

import gzip
import shutil
import time

import pytest

from spamtune.config import Folders
from spamtune.mail import collect, messages
from spamtune.mail.intake import resolve_inputs
from spamtune.model import Inputs, Label
from tests.support.mail import key, maildir, mbox, message, multipart, put

A, B, C = message(0), message(1), message(2)
DAY = 86_400


@pytest.fixture
def days_pass(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])

    def advance(days):
        now[0] += days * DAY

    return advance


@pytest.fixture
def parsed(monkeypatch):
    """The key of each message that is read from a file."""
    keys = []
    read_messages = collect.read_messages

    def recording(*arguments, **options):
        for found in read_messages(*arguments, **options):
            keys.append(found.message.key)
            yield found

    monkeypatch.setattr(collect, "read_messages", recording)
    return keys


def test_only_a_new_message_or_label_is_a_change(site):
    assert not site.take_in().changed
    box = maildir(site.ham / "box")
    put(box / "new/1", A)
    first = site.take_in()
    assert first.changed
    (box / "new/1").rename(box / "cur/1:2,S")
    put(box / "cur/copy", A.replace(b"\n", b"\r\n"))
    second = site.take_in()
    assert not second.changed
    assert [(m.path, m.labelled) for m in second.mail] == [
        (f"{box}/cur/1:2,S", first.mail[0].labelled)
    ]
    put(site.spam / "1", A)
    assert site.take_in().changed


def test_each_move_relabels(site):
    path = put(site.ham / "1", A)
    site.take_in()
    for folder in (site.spam, site.ham, site.spam):
        path = path.rename(folder / "1")
        assert site.labels() == {key(A): folder.name}


def test_the_newer_copy_wins_and_deleting_it_is_no_relabel(site):
    put(site.ham / "1", A)
    site.take_in()
    copy = put(site.spam / "1", A)
    assert site.labels() == {key(A): "spam"}
    (site.ham / "1").rename(site.ham / "1:2,S")
    assert site.labels() == {key(A): "spam"}
    copy.unlink()
    assert site.labels() == {key(A): "spam"}
    put(site.ham / "again", A)
    assert site.labels() == {key(A): "ham"}


@pytest.mark.parametrize("at_first_sight", [True, False])
def test_a_conflict_with_no_order_is_left_out_until_a_copy_goes(site, at_first_sight):
    if not at_first_sight:
        site.take_in()
    ham, spam = put(site.ham / "1", A), put(site.spam / "1", A)
    for _ in range(2):
        intake = site.take_in()
        assert intake.mail == []
        assert intake.conflicts == [(key(A), str(ham), str(spam))]
        assert f"{ham} and {spam}" in intake.notes[0]
    spam.unlink()
    assert site.labels() == {key(A): "ham"}


def test_a_newly_configured_folder_is_neither_newer_nor_older(site, tmp_path):
    site.take_in()
    put(site.ham / "1", A)
    site.take_in()
    site.configure(spam=(put(tmp_path / "old/1", A).parent,))
    assert len(site.take_in().conflicts) == 1


def test_a_folder_that_a_glob_newly_matches_is_newer(site):
    site.configure(spam=(site.spam / "*/.Junk",))
    put(site.ham / "1", A)
    site.take_in()
    put(site.spam / "ann/.Junk/cur/1", A)
    assert site.labels() == {key(A): "spam"}


def test_a_folder_that_vanishes_and_returns_changes_nothing(site, tmp_path):
    put(site.ham / "1", A)
    put(site.ham / "2", B)
    site.take_in()
    put(site.spam / "1", A)
    labels = site.labels()
    site.ham.rename(tmp_path / "away")
    assert site.labels() == labels
    shutil.copytree(tmp_path / "away", site.ham)
    assert site.labels() == labels == {key(A): "spam", key(B): "ham"}


def test_a_folder_taken_out_of_the_config_takes_its_mail_along(site):
    put(site.ham / "1", A)
    put(site.ham / "2", B)
    site.take_in()
    (site.ham / "2").unlink()
    site.configure(ham=())
    assert site.labels() == {}
    site.configure(ham=(site.ham.with_name("ha?"),))
    assert site.labels() == {key(A): "ham", key(B): "ham"}


def test_deleted_mail_is_used_for_the_retention_and_then_erased(site, days_pass):
    site.configure(retention_days=10)
    put(site.ham / "1", A)
    put(site.ham / "2", B)
    put(site.ham / "3", C)
    site.take_in()
    put(site.spam / "3", C)
    site.take_in()
    (site.ham / "1").unlink()
    (site.spam / "3").unlink()
    for _ in range(3):
        assert site.contents() == [A, B, C]
        days_pass(4)
    assert site.labels() == {key(B): "ham", key(C): "spam"}
    with site.database() as database:
        assert messages.stored_keys(database) == {key(B), key(C)}


def test_a_clock_jump_expires_nothing_and_reorders_nothing(site, days_pass):
    put(site.ham / "1", A)
    site.take_in()
    (site.ham / "1").unlink()
    site.take_in()
    days_pass(4000)
    put(site.ham / "2", B)
    site.take_in()
    days_pass(-9000)
    put(site.spam / "2", B)
    assert site.labels() == {key(A): "ham", key(B): "spam"}


def test_given_mail_is_exact_and_leaves_the_folders_labels_alone(site, tmp_path):
    put(site.ham / "1", A)
    put(site.ham / "2", B)
    site.take_in()
    given = put(tmp_path / "given/1", A).parent
    put(given / "3", C)
    assert site.labels(spam=[given]) == {key(A): "spam", key(C): "spam"}
    (given / "3").unlink()
    assert site.labels(spam=[given]) == {key(A): "spam"}
    assert site.labels(ham=[given]) == {key(A): "ham"}
    assert site.labels(ham=[given], spam=[given]) == {}
    with site.database() as database:
        assert messages.counts(database) == {"ham": 2, "spam": 0}
    assert not site.take_in().changed


def test_given_mail_is_not_kept_for_ever(site, tmp_path, days_pass):
    site.configure(retention_days=1)
    site.take_in(ham=[put(tmp_path / "once", A)])
    days_pass(2)
    site.take_in()
    with site.database() as database:
        assert messages.stored_keys(database) == set()


def test_without_folders_the_mail_last_given_is_used(site, monkeypatch):
    site.configure(ham=(), spam=())
    assert site.labels() == {}
    put(site.ham / "1", A)
    monkeypatch.chdir(site.ham.parent)
    site.take_in(ham=[site.ham.relative_to(site.ham.parent)])
    monkeypatch.chdir("/")
    put(site.ham / "2", B)
    assert site.contents() == [A, B]
    shutil.rmtree(site.ham)
    assert site.contents() == [A, B]


def test_without_folders_the_logs_last_given_are_used(site, tmp_path):
    logs = Inputs(ham_logs=(put(tmp_path / "ham.log", b""),))
    with site.database() as database:
        assert resolve_inputs(database, site.config, logs) == logs
        assert resolve_inputs(database, site.config, Inputs()) == Inputs()
        site.configure(**vars(Folders()))
        assert resolve_inputs(database, site.config, Inputs()) == logs
        site.take_in(ham=[site.ham])
        assert resolve_inputs(database, site.config, Inputs()) == Inputs()


def test_a_decision_lasts_until_the_message_is_moved(site):
    path = put(site.ham / "1", A)
    put(site.ham / "2", B)
    put(site.spam / "2", B)
    site.take_in()
    with site.database() as database:
        messages.relabel(database, key(A), Label.SPAM)
        messages.relabel(database, key(B), Label.SPAM)
        assert messages.counts(database) == {"ham": 0, "spam": 2}
    path = path.rename(site.ham / "renamed")
    assert site.labels() == site.labels(ham=[site.ham]) == {key(A): "spam", key(B): "spam"}
    assert site.take_in().conflicts == []
    path = path.rename(site.spam / "1")
    site.take_in()
    path.rename(site.ham / "1")
    assert site.labels()[key(A)] == "ham"


def test_only_new_work_is_read(site, parsed):
    put(site.spam / "1", message(9))
    box = put(site.ham / "box", mbox([A, B]))
    site.take_in()
    parsed.clear()
    site.take_in()
    assert parsed == []
    with box.open("ab") as file:
        file.write(mbox([C]))
    assert site.contents() == [A, B, C, message(9)]
    assert parsed == [key(B), key(C)]


def test_a_rewritten_mbox_is_read_again(site):
    box = put(site.ham / "box", mbox([A, B]))
    site.take_in(ham=[box])
    box.write_bytes(mbox([C, B, message(3)]))
    assert set(site.labels(ham=[box])) == {key(B), key(C), key(message(3))}


def test_a_file_replaced_by_another_message_keeps_both(site):
    put(site.ham / "1", message(body="Hello\n"))
    site.take_in()
    put(site.ham / "1", message(body="Hullo there\n"))
    assert len(site.labels()) == 2


TAGGED = message(subject="Tag Hi", headers="X-Spam-Flag: YES\nX-Spam-Prev-Subject: Hi\n")
REPORT = multipart(9, *(f"Content-Type: message/rfc822\n\n{m.decode()}" for m in (A, B)))


@pytest.mark.parametrize(
    ("data", "whole"),
    [
        (A, [A]),
        (TAGGED, [message(subject="Hi")]),
        (mbox([A, B, C]), [A, B, C]),
        (gzip.compress(mbox([A, B])), [A, B]),
        (REPORT, [A, B]),
    ],
    ids=["single", "tagged", "mbox", "gzip", "report"],
)
def test_a_half_copied_file_leaves_no_second_message(site, data, whole):
    if data is REPORT:
        site.configure(ham=(), ham_reports=(site.ham,))
    for size in range(1, len(data), len(data) // 19):
        put(site.ham / "file", data[:size])
        site.take_in()
    put(site.ham / "file", data)
    assert site.contents() == whole
    with site.database() as database:
        assert len(messages.stored_keys(database)) == len(whole)


@pytest.mark.parametrize("restarted", [False, True])
def test_nor_does_one_that_is_renamed_or_started_again(site, restarted):
    path = put(site.ham / "upload", A[:-99])
    site.take_in()
    if restarted:
        path.unlink()
        site.take_in()
        path.write_bytes(A)
    else:
        path.write_bytes(A)
        path.rename(site.ham / "done")
    assert site.contents() == [A]
