"""The functions of Graphcore's TensorFlow 2 SQuAD loader, with its names, arguments and results."""

from .loader import (
    convert_to_features,
    convert_train_example_to_tf_features,
    convert_validation_example_to_tf_features,
    generated_squad_dataset,
    get_encodings_and_start_end_positions_from_example,
    get_squad_data,
)
from .rows import get_correct_alignement
from .standalone import format_raw_data_for_metric, get_prediction_dataset

__all__ = [
    "convert_to_features",
    "convert_train_example_to_tf_features",
    "convert_validation_example_to_tf_features",
    "format_raw_data_for_metric",
    "generated_squad_dataset",
    "get_correct_alignement",
    "get_encodings_and_start_end_positions_from_example",
    "get_prediction_dataset",
    "get_squad_data",
]
