file_name: Bert_{i}
batch_size: 1
inputs:
  - {folder: input_ids, column: input_ids, dtype: int64}
  - {folder: segment_ids, column: segment_ids, dtype: int64}
  - {folder: input_mask, column: input_mask, dtype: int64}
gather:
  - {file: start_positions.npy, column: start_positions, dtype: int32, optional: true}
  - {file: end_positions.npy, column: end_positions, dtype: int32, optional: true}
