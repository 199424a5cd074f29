"""A site is the machine that a GPU is in: its files, its users and its other work."""

from pathlib import Path

from llmdyno.execute.sites.base import Site


def site_of(host: str | None, cache: Path) -> Site:
    """For looking at a machine. `Runtimes.site` gives one to which files may be sent. `cache` is this machine's."""
    if host is None:
        from llmdyno.execute.sites.here import Here

        return Here(cache)
    from llmdyno.execute.sites.ssh import SshSite

    return SshSite(host, cache)
