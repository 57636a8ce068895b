"""Hand questions to a device: write them as input folders or TFRecord files, and read back or show what was written."""
