import io
import json
import os
import random
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from llmdyno.commands.merge import merge
from llmdyno.errors import InputError
from llmdyno.results import archives
from llmdyno.results.archives import TooLarge, Unpacker
from llmdyno.results.store import scan_runs
from tests.numbers.stored import write_run
from tests.support.in_process import llmdyno, llmdyno_json


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def results(folder):
    return [run.result.to_json() for run in scan_runs(folder)[0]]


def totals(answer):
    return answer["added"], answer["updated"], answer["duplicates"]


def machine(host, product):
    return {"host": host, "gpus": [{"product": product}]}


def test_folders_and_artifacts_become_one_history_with_each_run_once(workspace, tmp_path):
    own = write_run(workspace / ".logs", 1)
    shutil.copytree(own, tmp_path / "desk/.logs" / own.relative_to(workspace / ".logs"))
    (write_run(tmp_path / "desk/.logs", 3) / "cmd.log").write_text("newest")
    write_run(tmp_path / "desk/.logs", 2)
    (tmp_path / "desk/.logs/.batches/theirs").mkdir(parents=True)
    write_run(tmp_path / "ci", 4, gpu="Radeon 8060S")
    (tmp_path / "wrapped").mkdir()
    shutil.make_archive(tmp_path / "wrapped/ci", "gztar", tmp_path / "ci")
    shutil.make_archive(tmp_path / "desk/ci", "zip", tmp_path / "ci")
    sources = [tmp_path / "desk", shutil.make_archive(tmp_path / "wrapped", "zip", tmp_path / "wrapped")]
    before = contents(tmp_path / "desk"), contents(workspace / ".logs")

    assert totals(llmdyno_json("merge", *sources, "--dry-run")) == (3, 0, 2)
    assert contents(workspace / ".logs") == before[1]
    answer = llmdyno_json("merge", *sources)

    assert totals(answer) == (3, 0, 2)
    assert results(workspace / ".logs") == results(tmp_path / "desk") + results(tmp_path / "ci")
    assert (own.parent / "cmd.log").read_text() == "newest"
    assert answer["runs"][-1]["from"].startswith(f"{tmp_path}/wrapped.zip/ci.tar.gz/Radeon_8060S/")
    assert "Radeon 8060S" in Path(answer["report"]).read_text()
    assert contents(tmp_path / "desk") == before[0] and not (workspace / ".logs/.batches").exists()
    assert totals(llmdyno_json("merge", *sources, workspace / ".logs")) == (0, 0, 9)
    assert not list((workspace / ".cache").iterdir())


def test_the_copy_that_got_further_wins_in_either_order(tmp_path):
    (write_run(tmp_path / "early", 1, [100], status="interrupted") / "cmd.log").write_text("one launch")
    (write_run(tmp_path / "late", 1, [100, 101, 102], created="2026-02-01T00:00:00Z") / "cmd.log").write_text(
        "three launches"
    )

    for order in (("early", "late"), ("late", "early")):
        into = tmp_path / "-".join(order)
        llmdyno("merge", *order, "--into", into, cwd=tmp_path)

        assert results(into) == results(tmp_path / "late")
        assert {log.read_text() for log in into.rglob("cmd.log")} == {"three launches"}


def test_an_equal_copy_adds_its_files_and_an_altered_one_changes_nothing(workspace, tmp_path):
    own = write_run(workspace / ".logs", 1)
    (write_run(tmp_path / "whole", 1) / "trace.json").write_text("{}")
    (write_run(tmp_path / "altered", 1, [1, 2, 3, 4, 5]) / "other.json").write_text("{}")

    answer = llmdyno_json("merge", tmp_path / "whole", tmp_path / "altered")

    assert [warning["code"] for warning in answer["warnings"]] == ["copies-differ"]
    assert sorted(os.listdir(own)) == ["result.json", "trace.json"]
    assert results(workspace / ".logs") == results(tmp_path / "whole")


def test_equal_ids_and_equal_names_for_different_things_stay_apart(workspace, tmp_path):
    write_run(workspace / ".logs", 1, gpu="gpu0", hardware=machine("desk", "RX 7900 XTX"))
    write_run(tmp_path / "other", 1, model="acme/other")
    write_run(tmp_path / "other", 2, gpu="gpu0", hardware=machine("halo", "Radeon 8060S"))
    write_run(tmp_path / "other", 3, gpu="gpu0", hardware=machine("runner", "RX 7900 XTX"))

    answer = llmdyno_json("merge", tmp_path / "other")

    assert {warning["code"] for warning in answer["warnings"]} == {"id-taken", "gpu-renamed"}
    rows = llmdyno_json("export")["runs"]
    assert sorted(row["gpu"] for row in rows) == ["RX 7900 XTX", "gpu0", "gpu0", "gpu0 (Radeon 8060S)"]
    assert totals(llmdyno_json("merge", tmp_path / "other")) == (0, 0, 3)
    assert totals(llmdyno_json("merge", workspace / ".logs", "--into", tmp_path / "other")) == (1, 0, 3)
    llmdyno("merge", workspace / ".logs", "--by-host", "--into", tmp_path / "apart")
    assert {"gpu0 on desk", "gpu0 on runner"} < {result["gpu"] for result in results(tmp_path / "apart")}


def test_a_result_cannot_choose_its_place_and_a_damaged_one_is_named(workspace, tmp_path):
    odd = write_run(tmp_path / "in", 1)
    result = json.loads((odd / "result.json").read_text())
    (odd / "result.json").write_text(json.dumps(result | {"id": "../../../up", "gpu": "..", "model": "/abs"}))
    (tmp_path / "private").write_text("private")
    (odd / "link").symlink_to(tmp_path / "private")
    (write_run(tmp_path / "in", 2) / "result.json").write_text('{"format": 1, "gp')

    answer = llmdyno_json("merge", tmp_path / "in")

    [run] = answer["runs"]
    assert Path(run["dir"]).resolve().parents[2] == workspace / ".logs" and os.listdir(run["dir"]) == ["result.json"]
    assert [warning["code"] for warning in answer["warnings"]] == ["damaged-run"]


@pytest.mark.parametrize("bad", ["absent", "empty", "cut.zip", "cut.tar.gz", "notes.txt"])
def test_one_bad_source_changes_nothing(workspace, tmp_path, bad):
    write_run(tmp_path / "good", 1)
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("hello")
    for form in ("zip", "gztar"):
        os.truncate(shutil.make_archive(tmp_path / "cut", form, tmp_path / "good"), 500)

    assert bad in llmdyno("merge", "good", bad, cwd=tmp_path, code=2).stderr
    assert not (workspace / ".logs").exists()


@pytest.mark.parametrize("form", ["tar", "gztar", "bztar", "xztar"])
def test_a_tar_that_is_cut_or_altered_is_never_taken_for_whole(workspace, tmp_path, form):
    for serial in range(4):
        (write_run(tmp_path / "runs", serial) / "cmd.log").write_bytes(random.Random(serial).randbytes(300))
    file = Path(shutil.make_archive(tmp_path / "artifact", form, tmp_path / "runs"))
    whole = file.read_bytes()
    merge([str(file)], str(tmp_path / "whole"), by_host=False, dry_run=False)
    assert len(results(tmp_path / "whole")) == 4
    # A plain tar has checksums for its headers alone, and gzip's is in its last bytes.
    altered = whole.rindex(b"result.json") if form == "tar" else len(whole) - 6
    used = len(whole.rstrip(b"\0"))

    for broken in (
        *(whole[:size] for size in range(0, used, used // 12)),
        whole[:altered] + b"???" + whole[altered + 3 :],
    ):
        file.write_bytes(broken)
        with pytest.raises(InputError, match="not a whole"):
            merge([str(file)], None, by_host=False, dry_run=True)


def tar_of(*members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode, member.size = kind, link, 0o4777, 2 * (kind == tarfile.REGTYPE)
            archive.addfile(member, io.BytesIO(b"hi"))
    return io.BytesIO(stream.getvalue())


def test_only_plain_files_below_the_target_are_unpacked(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("unpacked")
    (target := tmp_path / "deep/target").mkdir(parents=True)
    (tmp_path / "private").write_text("private")
    outside = ["../up", str(tmp_path / "absolute"), "a/../../up"]
    stream = tar_of(
        *((name, tarfile.REGTYPE, "") for name in (*outside, "x" * 300, "file", "file/below")),
        ("link", tarfile.SYMTYPE, str(tmp_path)),
        ("link/through", tarfile.REGTYPE, ""),
        ("stolen", tarfile.LNKTYPE, "../../private"),
        ("second", tarfile.LNKTYPE, "file"),
        ("of-a-folder", tarfile.LNKTYPE, "link"),
        ("pipe", tarfile.FIFOTYPE, ""),
        ("device", tarfile.CHRTYPE, ""),
    )
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        for name in (*outside, "..\\up", "from\\windows"):
            archive.writestr(name, "hi")

    Unpacker(target).unpack_tar(stream)
    Unpacker(target).unpack_zip(zipped)

    kept = ("file", "second", "link/through", "from/windows")
    assert contents(tmp_path) == {"private": b"private"} | {f"deep/target/{name}": b"hi" for name in kept}
    assert sorted(os.listdir(target)) == ["file", "from", "link", "second"]
    assert not (target / "file").stat().st_mode & 0o7111


def test_an_archive_of_too_many_files_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_MEMBERS", 2)

    with pytest.raises(TooLarge):
        Unpacker(tmp_path).unpack_tar(tar_of(*((name, tarfile.REGTYPE, "") for name in "abc")))
