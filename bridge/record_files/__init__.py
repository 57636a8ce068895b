"""TFRecord, MindRecord and Kaldi files as streams. Damage is an error that names the file and the record."""
