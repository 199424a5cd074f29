"""`gpus` and `clean` reach the hosts of gpus.yaml."""

import json
import os
import shutil
import subprocess
import time

import pytest

from llmdyno.execute.runtimes.docker_images import PULLED
from llmdyno.execute.sites.machines import Machines
from llmdyno.execute.sites.ssh import SshSite
from tests.support.batches import codes, in_background, logged, wait_for, write
from tests.support.cli import llmdyno_json
from tests.support.sysroot import add_user

pytestmark = pytest.mark.cluster
DESK = "gpus:\n  - {name: Desk, device: /dev/dri/renderD129, host: 'ssh://a'}\n"
LONG_AGO = time.time() - 90 * 86400


@pytest.fixture
def site(hosts, workspace):
    write(workspace / ".config/gpus.yaml", DESK)
    shutil.rmtree(hosts.cache("a"), ignore_errors=True)
    yield SshSite("ssh://a", workspace / ".cache")
    shutil.rmtree(hosts.cache("a"), ignore_errors=True)


def send_model(site, folder, name):
    snapshot = folder / f"hub/models--org--{name}/snapshots/{name}-commit"
    write(snapshot / "model.safetensors", name[0] * 1000)
    site.hub_cache(folder / "hub", snapshot)


def age(folder):
    for path in (folder, *folder.rglob("*")):
        os.utime(path, (LONG_AGO, LONG_AGO))


@pytest.mark.docker
def test_gpus_names_the_holder_of_a_hosts_card_and_only_the_processes_beside_it(
    site, hosts, python_image, workspace, runner
):
    script = runner("import os, time\nprint('began')\nwhile not os.path.exists('go'): time.sleep(0.05)")
    users = hosts.sysroot("a") / "sys/class/kfd/kfd/proc"
    with in_background("run", "m", "--runner", script, "--docker-image", python_image) as process:
        wait_for(lambda: logged(workspace, "began"))
        [launch] = hosts.cache("a").glob("launches/*")
        table = subprocess.check_output(["docker", "top", f"llmdyno-{launch.name}", "-o", "pid,args"], text=True)
        job = int(next(line for line in table.splitlines() if script in line).split()[0])
        try:
            for pid in (job, os.getpid()):
                add_user(hosts.sysroot("a"), 129, pid)
            free, held = llmdyno_json("gpus")["gpus"]
        finally:
            for pid in (job, os.getpid()):
                shutil.rmtree(users / str(pid), ignore_errors=True)
            (launch / "out/files/go").touch()
            process.communicate(timeout=120)

    assert (free["holder"], free["other_processes"]) == (None, [])
    assert held["holder"]["model"] == "m" and launch.name.startswith(held["holder"]["batch"])
    [other] = held["other_processes"]
    assert other.endswith(f"(pid {os.getpid()})")


def test_clean_frees_what_has_lain_unused_on_a_host_and_names_a_dead_one(site, hosts, workspace, tmp_path):
    write(workspace / ".config/gpus.yaml", DESK + "  - {name: Gone, device: cpu, host: 'ssh://dead'}")
    cache = hosts.cache("a")
    send_model(site, tmp_path, "old")
    site.provide(write(tmp_path / "prompts.yaml", "p" * 30))
    write(cache / "compile/abc-gfx1201/a kernel", "k" * 200)
    age(cache)
    send_model(site, tmp_path, "new")
    own = write(hosts.home("a") / ".cache/huggingface/hub/models--org--mine/blob", "mine")
    age(own.parent)

    answer = llmdyno_json("clean", "--yes")

    found = {(item["kind"], item["bytes"], item["kept"], item["removed"]) for item in answer["items"]}
    assert found == {
        ("compile caches", 200, None, True),
        ("copies", 30, None, True),
        ("weights", 1000, None, True),
        ("weights", 1000, "recent", False),
    }
    left = [file.read_text() for file in cache.rglob("*") if file.is_file() and file.stat().st_size]
    assert left == ["n" * 1000] * 2 and own.exists()
    assert codes(answer) == {"host-not-listed"} and "ssh://dead" in answer["warnings"][0]["message"]


def test_clean_leaves_a_host_alone_while_one_of_its_cards_is_held(site, tmp_path):
    send_model(site, tmp_path, "old")

    with site.hold(tuple(Machines()["ssh://a"].gpus[:1]), {"model": "m"}):
        [item] = llmdyno_json("clean", "--caches", "--yes")["items"]

    assert (item["kept"], item["removed"]) == ("a job is running", False)


@pytest.mark.docker
def test_clean_removes_an_image_that_a_host_pulled(site, workspace, tmp_path):
    name = f"llmdyno-test:pulled-{os.getpid()}"
    write(tmp_path / "image/mark", name)
    archive = shutil.make_archive(str(tmp_path / "layer"), "tar", tmp_path / "image")
    image_id = subprocess.check_output(["docker", "import", archive, name], text=True).strip()
    write(workspace / ".cache" / PULLED, json.dumps({"name": name, "id": image_id, "host": "ssh://a"}))
    try:
        [item] = llmdyno_json("clean", "--caches", "--yes")["items"]
    finally:
        was_left = subprocess.run(["docker", "rmi", name], capture_output=True).returncode == 0

    assert (item["name"], item["removed"], was_left) == (f"{name} on ssh://a", True, False)
