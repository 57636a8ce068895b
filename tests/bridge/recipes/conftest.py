from tests.packing_support import in_private_folder, tokenizer  # noqa: F401
