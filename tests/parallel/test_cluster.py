import datetime
import shutil
from contextlib import contextmanager

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from spamtune.config import Cluster
from spamtune.errors import SpamtuneError
from spamtune.parallel import cluster as cluster_module
from spamtune.parallel import map_with_workers
from spamtune.spamassassin.hosts import read_process
from tests.support.scanning import PATIENCE, wait_until, wait_until_gone
from tests.support.spamd import free_port
from tests.support.workers import dask_cluster

pytestmark = pytest.mark.needs("spamassassin")


@pytest.fixture
def site(site):
    site.add_probe("PROBE")
    for number in range(60):
        body = "cheap " * (number % 7) + "pills" * (number % 2) + f" {number}"
        subject = "wait" if number == 30 else None
        site.file("spam" if number % 3 else "ham", number, body=body, subject=subject)
    return site


@contextmanager
def ready_cluster(directory, protocol="tcp", *options, workers=2):
    address = f"{protocol}://127.0.0.1:{free_port()}"
    with dask_cluster(directory, address, *options, workers=workers) as processes:
        log = directory / "dask.log"
        wait_until(lambda: "Scheduler at" in log.read_text())
        wait_until(lambda: log.read_text().count("Registered to") == workers)
        yield address, processes


def local_logs(site):
    """Scan here, and then forget it."""
    (site.root / "go").touch()
    site.scan("--jobs=2")
    shutil.rmtree(site.state)
    for name in ("go", "runs"):
        (site.root / name).unlink()
    return site.logs()


def waiting_helper(site):
    return wait_until(lambda: [pid for pid, _, subject in site.runs() if subject == "wait"])[0]


def self_signed(path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    path.write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return ["--tls-ca-file", path, "--tls-cert", path]


def test_a_cluster_that_loses_a_worker_gives_the_local_logs(site, tmp_path):
    expected = local_logs(site)
    with (
        ready_cluster(tmp_path) as (address, (_, *workers)),
        site.start_scan("--scheduler", address) as scan,
    ):
        busy = read_process(waiting_helper(site)).parent
        {worker.pid: worker for worker in workers}[busy].kill()
        (site.root / "go").touch()
        assert scan.wait(PATIENCE) == 0, scan.stderr.read()
        assert site.logs() == expected
        assert [subject for _, _, subject in site.runs()].count("wait") == 2
        wait_until_gone({pid for pid, _, _ in site.runs()})


def test_tls_and_every_engine_give_the_local_logs(site, tmp_path):
    expected = local_logs(site)
    (site.root / "go").touch()
    tls = self_signed(tmp_path / "cluster.pem")
    with ready_cluster(tmp_path, "tls", *tls, workers=1) as (address, _):
        for engine in ("auto", "spamassassin"):
            assert "60 scanned" in site.scan("--scheduler", address, *tls, engine=engine).stdout
            assert site.logs() == expected
        shutil.rmtree(site.state)
        stranger = self_signed(tmp_path / "stranger.pem")
        assert "cannot reach" in site.scan("--scheduler", address, *stranger, status=1).stderr


@pytest.mark.parametrize(
    ("scheme", "files", "cause"),
    [
        ("tcp", "good", "in the clear"),
        ("tls", None, "needs --tls-ca-file"),
        ("tls", "junk", "cannot load the TLS certificate"),
        ("http", None, "no scheduler's address"),
        ("tcp", None, "cannot reach"),
    ],
)
def test_a_cluster_that_cannot_be_used_is_explained(tmp_path, monkeypatch, scheme, files, cause):
    monkeypatch.setattr(cluster_module, "SECONDS_TO_CONNECT", 1)
    self_signed(tmp_path / "good")
    (tmp_path / "junk").write_text("junk")
    pem = files and tmp_path / files
    with pytest.raises(SpamtuneError, match=cause):
        list(
            map_with_workers(
                dict, [1], cluster=Cluster(f"{scheme}://127.0.0.1:{free_port()}", pem, pem)
            )
        )


def test_a_worker_with_other_rules_is_refused_and_a_lost_scheduler_is_named(
    site, tmp_path, monkeypatch
):
    # One machine has one file system, so the rules differ by the worker's time zone instead.
    (site.site / "Zone.pm").write_text(
        "package Zone; our @ISA = 'Mail::SpamAssassin::Plugin';\n"
        "sub elsewhere { ($ENV{TZ} // '') eq 'Etc/GMT+5' } 1;\n"
    )
    plain = site.local_cf.read_text()
    site.add_lines("loadplugin Zone Zone.pm", "if can(Zone::elsewhere)", "body PILLS /x/", "endif")
    monkeypatch.setenv("TZ", "Etc/GMT+5")
    with ready_cluster(tmp_path, workers=1) as (address, (scheduler, _)):
        monkeypatch.delenv("TZ")
        refusal = site.scan("--scheduler", address, status=1).stderr
        assert "configuration differs" in refusal
        assert "PILLS" in refusal
        assert not site.runs()

        site.local_cf.write_text(plain)
        with site.start_scan("--scheduler", address) as scan:
            waiting_helper(site)
            scheduler.kill()
            assert scan.wait(PATIENCE) == 1
            assert scan.stderr.read().splitlines()[-1].startswith("spamtune: lost the scheduler")
        (site.root / "go").touch()


def test_a_scheduler_without_workers_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "SECONDS_WITHOUT_WORKERS", 0)
    with (
        ready_cluster(tmp_path, workers=0) as (address, _),
        pytest.raises(SpamtuneError, match="has no workers"),
    ):
        list(map_with_workers(dict, [1], cluster=Cluster(address)))
