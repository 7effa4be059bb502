"""Hits that start no process. Starting the tool takes longer than all the rest of a hit.

The agent knows which entry earlier jobs used for a compile (`agent/guides.py`), and hands it to the launcher
as a guess. The guess counts only if its receipt fits, like any hit. Otherwise the tool looks as usual.

    label      what an entry says of the compile that it is for
    entries    opens the tools' entries
    zstd       the system's library, without which there are no shortcuts
    guessing   asks the agent
"""
