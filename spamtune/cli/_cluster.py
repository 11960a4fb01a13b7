"""The options of the commands that can run on a Dask cluster."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from spamtune.cli._options import PATH, Command, _with_options, overridden


def cluster_options(function: Command) -> Command:
    """Add `--scheduler` and its TLS files, into `config`. Goes below `common_options`."""

    @functools.wraps(function)
    def with_cluster(
        config: Any,
        scheduler: str | None,
        tls_ca_file: Path | None,
        tls_cert: Path | None,
        tls_key: Path | None,
        **rest: Any,
    ) -> None:
        cluster = overridden(
            config.scan.cluster,
            scheduler=scheduler,
            tls_ca_file=tls_ca_file,
            tls_cert=tls_cert,
            tls_key=tls_key,
        )
        function(config=replace(config, scan=replace(config.scan, cluster=cluster)), **rest)

    return _with_options(
        with_cluster,
        click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster."),
        click.option("--tls-ca-file", type=PATH, help="The cluster's certificate authority."),
        click.option("--tls-cert", type=PATH, help="This client's certificate."),
        click.option("--tls-key", type=PATH, help="This client's key."),
    )
