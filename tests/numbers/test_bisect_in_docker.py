import os

import docker
import pytest

from tests.numbers.launched import SCRIPT
from tests.support.cli import llmdyno_json

pytestmark = [pytest.mark.docker, pytest.mark.timeout(900)]


@pytest.fixture
def nightlies(python_image):
    """An image for each speed. `None` is one whose Python is gone, so that it does not start at all."""
    client, tags = docker.from_env(timeout=300), []
    built = {100: client.images.get(python_image)}

    def plant(speed):
        script = "rm /usr/bin/python3*" if speed is None else f"echo {speed} > /speed"
        container = client.containers.run(
            python_image, ["-c", script], entrypoint="sh", detach=True, network_mode="none"
        )
        try:
            container.wait()
            return container.commit(changes=["ENTRYPOINT []"])
        finally:
            container.remove(force=True)

    def build(speeds):
        for day, speed in enumerate(speeds, 1):
            built[speed] = built.get(speed) or plant(speed)
            tags.append(f"llmdyno-bisect-{os.getpid()}:day-{day:02}")
            built[speed].tag(*tags[-1].split(":"))
        return list(tags)

    yield build
    for tag in tags:
        client.images.remove(tag)


@pytest.fixture
def flags(runner):
    return ["--gpu", "cpu", "--runner", runner(SCRIPT), "--iterations", "1"]


@pytest.mark.slow
def test_it_finds_the_planted_slow_image_among_16(nightlies, flags, tmp_path):
    speeds = [100] * 10 + [85] * 6
    speeds[7] = speeds[8] = None
    images = nightlies(speeds)
    (tmp_path / "images.txt").write_text("# oldest first\r\n" + "\r\n".join(images), encoding="utf-8-sig")
    answer = llmdyno_json("bisect", "m", "--images", tmp_path / "images.txt", *flags, "--env=NOISE=0.005", "--repeat=3")
    assert (answer["last_good"], answer["first_bad"], answer["confirmed"]) == (images[9], images[10], True)
    assert answer["comparison"]["ratio"] == pytest.approx(0.85, abs=0.02)
    assert answer["images"][8]["state"] == "skip"
    assert sum(image["state"] in ("good", "bad") for image in answer["images"]) <= 6


@pytest.mark.slow
def test_it_finds_the_first_broken_image(nightlies, flags, tmp_path):
    images = nightlies([100, 100, "crash"])
    # The oldest image's first launch fails by chance.
    flaky = [f"--mount={tmp_path / 'state'}:/state", "--env=COUNTER=/state/counter", "--env=CRASH_AT=0"]
    (tmp_path / "state").mkdir()
    answer = llmdyno_json("bisect", "m", *images, *flags, *flaky)
    assert answer["runs"][0]["status"] == "failed"
    assert (answer["find"], answer["first_bad"], answer["confirmed"]) == ("broken", images[2], True)
    assert answer["images"][2]["detail"].startswith("unsupported-arch")
