"""Real SSH servers, with their own keys and config, on the loopback of a network namespace of their own.

They share this machine's files and Docker, but each has its own home, sysroot and leases. `b` is behind `gate`.
"""

import os
import shlex
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.batches import wait_for
from tests.support.cli import missing
from tests.support.sysroot import make_sysroot

SSHD = "/usr/sbin/sshd"
ADDRESSES = {"a": "127.0.0.2", "b": "127.0.0.3", "gate": "127.0.0.4"}
CARDS = {"a": ["7900xtx", "9070xt"], "b": ["strix-halo"], "gate": []}
# For the namespace's own connections. Docker publishes from 32768 up, and a test may need that very port inside.
OWN_PORTS = "10000 29999"


class Hosts:
    def __init__(self, folder, namespace_pid):
        self.folder = folder
        self.inside = ["nsenter", f"--net=/proc/{namespace_pid}/ns/net"]
        self.namespace = f"/proc/{namespace_pid}/ns/net"
        self.ssh_command = shlex.join([*self.inside, "ssh", "-F", str(folder / "config")])

    def home(self, name):
        return self.folder / name / "it's a $home"

    def cache(self, name):
        return self.home(name) / ".cache/llmdyno"

    def sysroot(self, name):
        return self.folder / name / "sysroot"

    def programs(self, name):
        """First on the host's PATH."""
        return self.folder / name / "bin"

    def logins(self, name):
        return (self.folder / name / "sshd.log").read_text().count("Accepted publickey")

    def ip(self, *arguments):
        subprocess.run([*self.inside, "ip", *arguments], check=True)

    @contextmanager
    def cut(self, name):
        """No packet reaches the host, and no connection is told so: a pulled cable."""
        self.ip("route", "add", "blackhole", ADDRESSES[name], "table", "local")
        try:
            yield
        finally:
            self.ip("route", "del", "blackhole", ADDRESSES[name], "table", "local")


def _key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


def _client_config(folder):
    addresses = "".join(f"Host {name}\n  HostName {address}\n" for name, address in ADDRESSES.items())
    return f"""
        {addresses}
        Host b
          ProxyJump gate
        Host a
          RequestTTY force
          RemoteCommand tmux attach
        Host dead
          HostName 127.0.0.1
          Port 9
        Host unknown
          HostName {ADDRESSES["gate"]}
          UserKnownHostsFile /dev/null
        Host keyless
          HostName {ADDRESSES["gate"]}
          PubkeyAuthentication no
        Host *
          IdentityFile {folder}/key
          IdentitiesOnly yes
          IdentityAgent none
          KexAlgorithms curve25519-sha256
          GlobalKnownHostsFile /dev/null
          UserKnownHostsFile {folder}/known_hosts
    """


def _server_config(hosts, name):
    own = hosts.folder / name
    env = {
        "HOME": hosts.home(name),
        "PATH": f"{hosts.programs(name)}:{os.path.dirname(shutil.which('docker') or '/bin/')}:/usr/bin:/bin",
        "LLMDYNO_SYSROOT": hosts.sysroot(name),
        "LLMDYNO_LEASE_DIR": own / "leases",
    }
    return f"""
        ListenAddress {ADDRESSES[name]}
        HostKey {hosts.folder}/host_key
        AuthorizedKeysFile {hosts.folder}/key.pub
        PidFile none
        StrictModes no
        PasswordAuthentication no
        KbdInteractiveAuthentication no
        PermitUserRC no
        ForceCommand echo 'A login script prints this.'; eval "$SSH_ORIGINAL_COMMAND"
        SetEnv {" ".join(f'"{key}={value}"' for key, value in env.items())}
    """


@contextmanager
def ssh_hosts(folder):
    if os.geteuid() or not (os.path.exists(SSHD) and all(map(shutil.which, ("ssh", "ip", "unshare", "nsenter")))):
        missing("root, openssh-server, openssh-client and iproute2")
    os.makedirs("/run/sshd", 0o755, exist_ok=True)
    _key(folder / "key")
    (folder / "known_hosts").write_text(f"{','.join(ADDRESSES.values())} {_key(folder / 'host_key')}")
    (folder / "config").write_text(_client_config(folder))
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = stack.enter_context(subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; read _"], **pipes))
        assert holder.stdout.readline(), "no network namespace could be made"
        hosts = Hosts(folder, holder.pid)
        hosts.ip("link", "set", "lo", "up")
        set_ports = f"echo {OWN_PORTS} > /proc/sys/net/ipv4/ip_local_port_range"
        subprocess.run([*hosts.inside, "sh", "-c", set_ports], check=True)
        for name in ADDRESSES:
            hosts.home(name).mkdir(parents=True)
            hosts.programs(name).mkdir()
            make_sysroot(hosts.sysroot(name), CARDS[name])
            config, log = folder / name / "sshd_config", folder / name / "sshd.log"
            config.write_text(_server_config(hosts, name))
            server = stack.enter_context(subprocess.Popen([*hosts.inside, SSHD, "-D", "-f", config, "-E", log]))
            stack.callback(server.terminate)
            wait_for(lambda log=log: log.exists() and "Server listening" in log.read_text())
        yield hosts
