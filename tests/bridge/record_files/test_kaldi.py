"""Our reader against kaldi-native-io, which is Kaldi's own C++."""

import pickle
import struct
from contextlib import suppress

import kaldi_native_io as kaldi
import numpy as np
import pytest

from bridge import DataError
from bridge.reading.inputs import InputFile
from bridge.record_files.kaldi import read_matrix, split_location
from tests.bridge.record_files.records import mutations

KINDS = ["float", "double", "text", *kaldi.CompressionMethod.__members__]


def write_archive(folder, kind, matrices):
    """The location of each matrix."""
    writers = {"float": kaldi.FloatMatrixWriter, "text": kaldi.FloatMatrixWriter, "double": kaldi.DoubleMatrixWriter}
    target = f"ark,scp{',t' if kind == 'text' else ''}:{folder}/feats.ark,{folder}/feats.scp"
    with writers.get(kind, kaldi.CompressedMatrixWriter)(target) as writer:
        for number, matrix in enumerate(matrices):
            method = [] if kind in writers else [kaldi.CompressionMethod.__members__[kind]]
            writer.write(f"utt{number}", matrix.astype("f8" if kind == "double" else "f4"), *method)
    return [line.split(" ", 1)[1] for line in (folder / "feats.scp").read_text().splitlines()]


def read(location):
    name, offset = split_location(str(location))
    return read_matrix(InputFile.of(name), offset)


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_bits_as_kaldi(tmp_path, kind):
    random = np.random.default_rng(0)
    matrices = [random.normal(3, 5, shape) for shape in [(1, 1), (3, 7), (9, 1), (400, 80)]]
    locations = write_archive(tmp_path, kind, matrices)
    assert len(locations) == 4
    for location in locations:
        np.testing.assert_array_equal(read(location), kaldi.FloatMatrix.read(location).numpy(), strict=True)


@pytest.mark.parametrize("kind", [*KINDS[:3], "kSpeechFeature", "kTwoByteAuto", "kOneByteAuto"])
def test_a_cut_archive_is_an_error_and_a_changed_one_never_crashes(tmp_path, kind):
    (location,) = write_archive(tmp_path, kind, [np.arange(12).reshape(4, 3) / 7])
    content = (tmp_path / "feats.ark").read_bytes()
    for size in range(len(content.rstrip() if kind == "text" else content)):
        (tmp_path / "feats.ark").write_bytes(content[:size])
        with pytest.raises(DataError, match=r"feats\.ark:5: "):
            read(location)
    for changed in mutations(content, 200):
        (tmp_path / "feats.ark").write_bytes(changed)
        with suppress(DataError):
            assert (read(location).ndim, read(location).dtype) == (2, np.float32)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**31 - 1), "the limit"),
        (b"\0BCM " + struct.pack("<ffii", 0, 1, 2**31 - 1, 0), "the limit"),
        (b"\0BCM2 " + struct.pack("<ffii", 0, 1, -1, -1), "the limit"),
        (pickle.dumps(np.zeros((2, 2))), "pickles are never loaded"),
        (b"PKL" + pickle.dumps(1), "pickles are never loaded"),
        (b"utt \0BFM ", "not the start of a Kaldi matrix"),
    ],
)
def test_what_is_not_a_sound_matrix_is_refused(tmp_path, content, message):
    (tmp_path / "feats").write_bytes(content)
    with pytest.raises(DataError, match=message):
        read(tmp_path / "feats")


@pytest.mark.parametrize("form", ["touch {} |", "| touch {}", "touch {} |:0", "ark:touch {} | "])
def test_a_command_is_never_run(tmp_path, form):
    with pytest.raises(DataError, match=r"never run|No such file"):
        read(form.format(tmp_path / "ran"))
    assert not (tmp_path / "ran").exists()
