file_name: squad_bs{B}_{i}
inputs:
  - {folder: 00_input_ids, column: input_ids, dtype: int32}
  - {folder: 01_attention_mask, column: attention_mask, dtype: int32}
  - {folder: 02_token_type_ids, column: token_type_ids, dtype: int32, optional: true}
gather:
  - {file: start_positions.npy, column: start_positions, dtype: int32, optional: true}
  - {file: end_positions.npy, column: end_positions, dtype: int32, optional: true}
