"""The disk tier: blob files and the index. Other folders use it through `store.LocalStore`.

Any call to the file system may stall, so the event loop makes none that could:

    the index's thread   every change to the index, and writing or removing a blob. Stores that are ready
                         together share one short transaction
    the reading thread   lookups, on a connection that never waits for the writer. The event loop stands
                         aside for a moment meanwhile, since the two would otherwise fight over the GIL
    the event loop       lookups of recent keys (`model.recent`), and small blobs that the kernel has in
                         memory (`page_cache`), since a trip to a thread costs more than those
    other threads        any other read, and syncing the index

A hit writes nothing. The eviction policy keeps its state in arrays, which are loaded once the server is ready
and saved now and then, so a start reads neither the blobs nor the index.
"""
