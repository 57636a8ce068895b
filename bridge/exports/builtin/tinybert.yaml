file_name: tinybert_bs{B}_{i}
inputs:
  - {folder: 00_input_ids, column: input_ids, dtype: int32}
  - {folder: 01_token_type_id, column: segment_ids, dtype: int32}
  - {folder: 02_input_mask, column: input_mask, dtype: int32}
gather:
  - {file: label_ids.npy, column: label_ids, dtype: int32}
