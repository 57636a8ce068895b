import pytest

from bridge import DataError, DataWarning, verify
from bridge.storage.atomic import staged
from bridge.storage.checksums import write_file
from bridge.workers.shards import Compute, ShardResult, run_shards
from tests.helpers import tree


def run(target, fingerprint="f", stop_at=None, workers=1):
    """Gives the shards that were really worked on."""
    worked = []

    def work(stage, index, job):
        if index == stop_at:
            raise KeyboardInterrupt
        worked.append(index)
        return ShardResult({f"out/{index}": write_file(stage.out / str(index), [job])}, 1, {"job": job.decode()})

    with staged(target, "export", fingerprint=fingerprint) as stage:
        results = run_shards(work, (b"job %d" % n for n in range(12)), stage, Compute(workers), label="", unit="")
        stage.publish({"jobs": [result.info["job"] for result in results]})
    return worked


def interrupt(target, **options):
    with pytest.raises(KeyboardInterrupt):
        run(target, stop_at=5, **options)
    assert not target.exists()


def test_an_interrupted_run_picks_up_its_intact_shards(tmp_path):
    run(tmp_path / "whole", workers=3)
    interrupt(tmp_path / "out")
    next(tmp_path.glob(".out.partial/*/out/1")).write_bytes(b"job X")
    next(tmp_path.glob(".out.partial/*/work/2.done")).write_bytes(b"[")
    with pytest.warns(DataWarning, match="picked up"):
        assert run(tmp_path / "out")[:3] == [1, 2, 5]
    assert tree(tmp_path / "out") == tree(tmp_path / "whole")
    assert verify(tmp_path / "out") == []


@pytest.mark.parametrize(("first", "second"), [("f", "other"), (None, None)])
def test_other_or_unknown_data_starts_again(tmp_path, first, second):
    interrupt(tmp_path / "out", fingerprint=first)
    assert run(tmp_path / "out", fingerprint=second) == list(range(12))
    assert not (tmp_path / ".out.partial").exists()


def test_errors_come_in_the_order_of_the_jobs(tmp_path):
    def jobs():
        yield "first"
        raise DataError("second")

    def work(_stage, _index, job):
        raise DataError(job)

    with staged(tmp_path / "out", "export") as stage, pytest.raises(DataError, match="first"):
        run_shards(work, jobs(), stage, Compute(2), label="", unit="")


def test_only_a_few_jobs_are_drawn_ahead(tmp_path):
    drawn = []

    def jobs():
        for number in range(50):
            drawn.append(number)
            yield number

    with staged(tmp_path / "out", "export") as stage:
        results = run_shards(
            lambda _, index, __: ShardResult({}, len(drawn) - index), jobs(), stage, Compute(2), label="", unit=""
        )
    assert max(result.done for result in results) <= 4
