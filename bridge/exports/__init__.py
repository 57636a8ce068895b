"""Export folders: layouts as data, the writer, and readers for exports and for the runners' results."""
