import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import BridgeError, DataError, OutputError, verify
from bridge.storage import atomic
from bridge.storage.atomic import atomic_file, atomic_files, check_file_targets, claimed, staged
from bridge.storage.manifest import read_manifest, write_manifest
from tests.helpers import tree


def write(target, content=b"new", **options):
    with staged(target, "export", **options) as stage:
        stage.folder("in")
        stage.write("in/a.bin", [content])
        stage.write("b.bin", [content])
        stage.publish({"rows": 1})
    return target


def test_an_empty_folder_or_a_link_to_one_may_be_the_target(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    write(tmp_path / "link")
    assert verify(tmp_path / "real") == []
    assert sorted(os.listdir(tmp_path)) == ["link", "real"]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_an_earlier_output_is_replaced_only_with_overwrite(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(atomic, "_exchange", lambda *_: False)
    out = write(tmp_path / "out", b"old")
    with pytest.raises(OutputError, match="overwrite=True"):
        write(out)
    assert tree(write(out, overwrite=True))["b.bin"] == b"new"
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("earlier", [True, False])
@pytest.mark.parametrize("name", ["notes.txt", "in/notes.txt", "manifest.json"])
def test_other_files_are_never_replaced(tmp_path, earlier, name):
    out = write(tmp_path / "out") if earlier else tmp_path / "out"
    (out / "in").mkdir(parents=True, exist_ok=True)
    (out / name).write_text("{}")
    before = tree(tmp_path)
    with pytest.raises(OutputError):
        write(out, overwrite=True)
    assert tree(tmp_path) == before


@pytest.mark.parametrize("name", [".DS_Store", "._b.bin", "Thumbs.db"])
def test_what_a_file_browser_leaves_does_not_block_a_target(tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).touch()
    out = write(tmp_path / "out")
    (out / name).touch(), (out / "in" / name).touch()
    assert verify(write(out, overwrite=True)) == []


def test_a_manifest_may_hold_a_name_that_is_not_utf8(tmp_path):
    write_manifest(tmp_path, "export", {"source": "caf\udce9.json"}, [])
    assert read_manifest(tmp_path)["source"] == "caf\udce9.json"


def test_only_an_output_of_the_same_sort_is_replaced(tmp_path):
    out = write(tmp_path / "out")
    with pytest.raises(OutputError, match="never replaces"), staged(out, "pack", overwrite=True):
        pass
    with staged(out, "buckets", overwrite=True) as stage:
        stage.publish({})
    assert read_manifest(out)["kind"] == "buckets"
    assert read_manifest(write(out, overwrite=True))["kind"] == "export"


def test_a_failure_leaves_the_earlier_output_and_nothing_else(tmp_path):
    before = tree(write(tmp_path / "out"))
    with pytest.raises(DataError), staged(tmp_path / "out", "export", overwrite=True, fingerprint="f") as stage:
        (stage.out / "half").write_text("")
        raise DataError("bad")
    assert (os.listdir(tmp_path), tree(tmp_path / "out")) == (["out"], before)


def test_an_output_that_a_killed_run_moved_aside_comes_back(tmp_path):
    write(tmp_path / "out", b"old")
    (tmp_path / ".out.partial").mkdir()
    (tmp_path / "out").rename(tmp_path / ".out.partial" / "previous")
    with pytest.raises(OutputError, match="earlier export"):
        write(tmp_path / "out")
    assert tree(tmp_path / "out")["b.bin"] == b"old"


def test_a_second_run_on_one_target_is_refused(tmp_path):
    with claimed(tmp_path / "out"), pytest.raises(OutputError, match="another run"):
        write(tmp_path / "out")


@pytest.mark.parametrize("overwrite", [False, True])
def test_of_two_runs_that_find_a_file_free_the_second_replaces_it_only_if_asked(tmp_path, overwrite):
    both_checked = Barrier(2, timeout=30)

    def run(content):
        check_file_targets([tmp_path / "a"], [], overwrite=overwrite)
        check_file_targets([tmp_path / content.decode()], [], overwrite=False)  # as converting a model does
        both_checked.wait()
        with atomic_file(tmp_path / "a") as file:
            file.write(content)
        return content

    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(run, content) for content in (b"one", b"two")]
    written = [one.result() for one in runs if not isinstance(one.exception(), OutputError)]
    assert len(written) == 1 + overwrite and (tmp_path / "a").read_bytes() in written
    assert os.listdir(tmp_path) == ["a"]


def test_a_folder_that_cannot_be_made_is_an_error(tmp_path, monkeypatch):
    def gone(*_, **__):
        raise FileNotFoundError(2, "No such file or directory")

    monkeypatch.setattr(Path, "mkdir", gone)
    with pytest.raises(OutputError, match="cannot write"):
        write(tmp_path / "out")


def test_the_working_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OutputError, match="name a folder inside it"):
        write(".")


def test_a_single_file_appears_whole_or_not_at_all(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(DataError), atomic_file(tmp_path / "file") as file:
        file.write(b"half")
        raise DataError("bad")
    assert tree(tmp_path) == {"file": b"old"}


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda out: (out / "in/a.bin").unlink(), "missing: in/a.bin"),
        (lambda out: (out / "in/a.bin").write_bytes(b"ne"), "cut: in/a.bin"),
        (lambda out: (out / "in/a.bin").write_bytes(b"neW"), "changed: in/a.bin"),
        (lambda out: (out / "in/a.bin").write_bytes(b"newer"), "changed: in/a.bin"),
        (lambda out: (out / "in/.DS_Store").write_bytes(b""), "extra: in/.DS_Store"),
        (lambda out: (out / "in/empty").mkdir(), "extra: in/empty/"),
    ],
)
def test_verify_names_the_file(tmp_path, damage, expected):
    damage(write(tmp_path / "out"))
    assert list(map(str, verify(tmp_path / "out"))) == [expected]


def test_an_edited_manifest_is_noticed_but_other_line_ends_are_not(tmp_path):
    path = write(tmp_path / "out") / "manifest.json"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert read_manifest(tmp_path / "out")["rows"] == 1
    path.write_bytes(path.read_bytes().replace(b'"rows": 1', b'"rows": 2'))
    with pytest.raises(DataError, match="has changed"):
        read_manifest(tmp_path / "out")


@pytest.mark.parametrize("name", ["../x", "/etc/x", "a/../../x", "C:x", "a\\..\\x", "", "a\0"])
def test_no_name_in_a_manifest_reaches_outside(tmp_path, name):
    write_manifest(write(tmp_path / "out"), "export", {}, [(name, {"bytes": 0, "sha256": ""})])
    with pytest.raises(DataError, match="outside its folder"):
        verify(tmp_path / "out")


@given(st.integers(0, 300), st.integers(1, 9), st.binary(max_size=9))
def test_any_damage_to_a_manifest_gives_a_result_or_our_error(tmp_path_factory, at, length, patch):
    path = write(tmp_path_factory.mktemp("fuzz") / "out") / "manifest.json"
    original = path.read_bytes()
    path.write_bytes(original[:at] + patch + original[at + length :])
    try:
        assert read_manifest(path.parent) == json.loads(original)
    except BridgeError as error:
        assert "manifest.json" in str(error)


def test_a_private_target_stays_private(tmp_path):
    (tmp_path / "out").mkdir(mode=0o700)
    (tmp_path / "file").touch(mode=0o600)
    write(write(tmp_path / "out"), overwrite=True)
    with atomic_file(tmp_path / "file") as file:
        file.write(b"new")
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("out", "file")] == [0o700, 0o600]


def write_set(paths, content):
    with atomic_files(paths):
        for path in paths:
            with atomic_file(path) as file:
                file.write(content)


def test_files_that_belong_together_are_never_of_two_runs(tmp_path, monkeypatch):
    paths = [tmp_path / name for name in "cab"]
    write_set(paths, b"old")
    with pytest.raises(DataError), atomic_files(paths):
        write_set(paths[:2], b"new")
        raise DataError("the third cannot be made")
    assert tree(tmp_path) == dict.fromkeys("abc", b"old")

    seen, replace = [], os.replace

    def look_and_replace(draft, target):
        seen.append({path.read_bytes() for path in paths if path.exists()})
        replace(draft, target)

    monkeypatch.setattr(os, "replace", look_and_replace)
    write_set(paths, b"new")
    assert seen == [{b"old"}, {b"new"}, {b"new"}]
    assert tree(tmp_path) == dict.fromkeys("abc", b"new")


@pytest.mark.parametrize("step", range(5))
def test_ctrl_c_among_the_last_renames_leaves_the_whole_set(tmp_path, monkeypatch, step):
    paths, steps = [tmp_path / name for name in "abc"], itertools.count()
    write_set(paths, b"old")

    def interrupt_after(change):
        def interrupted(*arguments, **options):
            change(*arguments, **options)
            if arguments[-1] in paths and next(steps) == step:
                raise KeyboardInterrupt

        return interrupted

    monkeypatch.setattr(os, "replace", interrupt_after(os.replace))
    monkeypatch.setattr(Path, "unlink", interrupt_after(Path.unlink))
    with pytest.raises(KeyboardInterrupt):
        write_set(paths, b"new")
    assert tree(tmp_path) == dict.fromkeys("abc", b"new")


def test_a_run_that_picks_up_never_finds_the_replaced_output_in_its_stage(tmp_path):
    target = write(tmp_path / "out", b"old")
    with pytest.raises(KeyboardInterrupt), staged(target, "export", overwrite=True, fingerprint="same") as stage:
        stage.write("c.bin", [b"new"])
        stage.publish({})
        raise KeyboardInterrupt
    with staged(target, "export", overwrite=True, fingerprint="same") as stage:
        stage.write("c.bin", [b"new"])
        stage.publish({})
    assert (verify(target), os.listdir(tmp_path)) == ([], ["out"])


def test_a_run_that_may_overwrite_is_not_bound_by_an_earlier_check(tmp_path):
    check_file_targets([tmp_path / "a"], [], overwrite=False)
    (tmp_path / "a").write_bytes(b"old")
    check_file_targets([tmp_path / "a"], [], overwrite=True)
    with atomic_file(tmp_path / "a") as file:
        file.write(b"new")
    assert (tmp_path / "a").read_bytes() == b"new"
