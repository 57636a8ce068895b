"""Users' files to records, for the question sources and for `pack` alike.

`paths` expands a name into files, and `parts.parts_of` opens each file as parts. A part's `records(fields)` tells the
format from the content and calls that format's reader. Every reader has one contract: given a `streams.Content` and
the caller's `records.Vocabulary`, it yields `records.Record`s in flat memory. A reader that can find where records end
without decoding them yields chunks of them, as `records.RawRecords`, and so leaves the decoding to workers.
"""
