"""Rows on disk: a device's input folders, TFRecord files, and a row shown as text."""
