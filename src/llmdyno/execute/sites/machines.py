"""The machines that a command works with."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from llmdyno.config.gpus import GpuEntry
from llmdyno.errors import DynoError, Unreachable
from llmdyno.hardware.discovery import Machine, discover

HOSTS_AT_ONCE = 32


def _look_at(host: str) -> Machine:
    from llmdyno.execute.sites.ssh_link import link_to
    from llmdyno.hardware import snapshot

    try:
        return snapshot.read_machine(link_to(host).run(snapshot.MACHINE_SCRIPT))
    except (Unreachable, DynoError) as error:
        return snapshot.unknown_machine(host, str(error))


class Machines(dict[str | None, Machine]):
    """Each host is looked at once, when it is first asked for. One that does not answer has no GPUs, and says why."""

    def __missing__(self, host: str | None) -> Machine:
        self[host] = _look_at(host) if host else discover()
        return self[host]

    def survey(self, entries: Sequence[GpuEntry], only: Sequence[str] = ()) -> None:
        """Look at the entries' hosts side by side. Nobody waits for a host whose cards are disabled or not wanted."""
        if not (hosts := dict.fromkeys(entry.host for entry in entries if entry.host and entry.host not in self)):
            return
        from llmdyno.hardware.snapshot import unknown_machine

        names = {name.casefold() for name in only}
        # Any other kind of name, such as a target, could mean a card of any host.
        by_name = bool(names) and names <= {"cpu", *(entry.name.casefold() for entry in entries)}
        wanted = {e.host for e in entries if not e.disabled and (not by_name or e.name.casefold() in names)}
        asked = [host for host in hosts if host in wanted]
        self.update({host: unknown_machine(host, f"{host} was not asked.") for host in hosts})
        with ThreadPoolExecutor(HOSTS_AT_ONCE) as pool:
            self.update(zip(asked, pool.map(_look_at, asked), strict=True))
