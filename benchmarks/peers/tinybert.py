"""The row-by-row MindSpore pipeline that `preprocess tinybert` replaces: `tinybert.py RECORDS OUT`."""

import sys
from pathlib import Path

import mindspore
import numpy as np
from mindspore import dataset

COLUMNS = ["input_ids", "segment_ids", "input_mask", "label_ids"]
FOLDERS = ["00_input_ids", "01_token_type_id", "02_input_mask"]


def main(records: str, out: Path) -> None:
    rows = dataset.TFRecordDataset([records], columns_list=COLUMNS, shuffle=False)
    for column in COLUMNS:
        rows = rows.map(dataset.transforms.TypeCast(mindspore.int32), input_columns=column)
    for folder in FOLDERS:
        (out / folder).mkdir(parents=True)
    labels = []
    batches = rows.batch(32, drop_remainder=True).create_dict_iterator(num_epochs=1, output_numpy=True)
    for index, batch in enumerate(batches):
        for folder, column in zip(FOLDERS, COLUMNS, strict=False):
            batch[column].tofile(out / folder / f"tinybert_bs32_{index}.bin")
        labels.append(batch["label_ids"])
    np.save(out / "label_ids.npy", labels)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
