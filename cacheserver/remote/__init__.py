"""The S3 tier: packs, and the work that keeps a replica and the bucket in step.

The index keeps a row for each record in each pack, and picks the winner when a key is read. Keeping only the
winner would take less room, but an answer would then depend on the order in which packs came and went. As it
is, it depends only on the set of packs and purges. That is why replicas come to agree, and why a checkpoint
needs no snapshot: it lists the packs whose rows it has in full. A replica whose index is not whole yet
neither expires packs nor writes a checkpoint.

Blobs are read as streams, so that a slow answer can be told from none, and slowness affects only the read
that meets it. An object with a lasting fault is tried again less and less often, beside all other work.
"""
