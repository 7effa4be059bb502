"""Entries: checking them, splitting them into an envelope and a blob, and joining them again.

Two entries with the same object in them hardly ever match, because ccache's header has a time stamp and
sccache's zip has a random order. So an envelope of a few hundred bytes stays in the record, and the blob has
only the zstd frames. Joining the two needs no decompression. What arrives uncompressed is compressed if that
shrinks it, and an entry in an unknown format is stored whole.

A blob's SHA-256 is checked when it enters or leaves the bucket. When it leaves the disk, the cheaper checksum
of `join` is enough: it has to find accidents only, since the digest decides which blobs are the same.
"""
