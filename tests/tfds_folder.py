"""A real prepared tfds `squad` folder, built by tfds from local files with no connection."""

from pathlib import Path
from unittest import mock


def prepare_tfds_squad(data_dir, train, validation, config="v1.1") -> Path:
    """Build `data_dir/squad/CONFIG/VERSION` from two SQuAD JSON files, and give that folder.

    tfds shuffles the examples, the same way each time. For `v2.0` every question needs `is_impossible`, which
    `write_squad` gives a file only if one of its questions is unanswerable.
    """
    import tensorflow_datasets as tfds

    builder = tfds.builder(f"squad/{config}", data_dir=str(data_dir))
    files = {"train": str(train), "dev": str(validation)}
    with mock.patch.object(tfds.download.DownloadManager, "download_and_extract", return_value=files):
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return Path(builder.data_dir)
