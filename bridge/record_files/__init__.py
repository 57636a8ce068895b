"""Readers of record files and Kaldi archives. Damage is an error that names the file and the record."""
