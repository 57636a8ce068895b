"""Hand questions to a device as input folders or TFRecord files, and check and score the results that come back."""
