file_name: squad_bs{B}_{i}
inputs:
  - {folder: 00_data, column: input_ids, dtype: int32}
  - {folder: 01_data, column: input_mask, dtype: int32}
  - {folder: 02_data, column: segment_ids, dtype: int32}
  - {folder: 03_data, column: unique_ids, dtype: int32, model_input: false}
gather:
  - {file: start_positions.npy, column: start_positions, dtype: int32, optional: true}
  - {file: end_positions.npy, column: end_positions, dtype: int32, optional: true}
