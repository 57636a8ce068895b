"""Users' files to records, for the question sources and for `pack` alike.

`paths.data_files` expands a name into files, and `parts.parts_of` cuts each file into parts. A part's
`records(fields)` tells the format from the content and calls that format's reader. Every reader has one contract:
given a `streams.Content` and the caller's `records.Vocabulary`, it yields `records.Record`s in flat memory. A reader
that can find where records end without decoding them yields `records.RawRecords`s, and so leaves that work to workers.
"""
