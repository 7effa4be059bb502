"""Claims, by which jobs that run at once divide the compiles that they all miss.

    POST /api/v1/claims/<scope>   {"job": id, "take": [name...], "watch": [name...], "end": [name...]}
    reply                         {name: state} for each name in `take` and `watch`

A name is any text that is the same for the same compile. Taking a claim again renews it. Claims are hints
in one replica's memory: losing one costs a second compile, and nothing else.
"""

YOURS = "yours"
BUSY = "busy"  # A job in the chain is compiling it.
ENDED = "ended"  # Its compile has just been stored, or has failed: look again, and then compile.
FREE = "free"  # Nobody has it. In answer to `take`: and this job may not.

LEASE_SECONDS = 3.0
MAX_NAMES = 1000  # In each list.
MAX_NAME_SIZE = 128

# Jobs that send the same value should reach the same replica.
AFFINITY_HEADER = "Cacheserver-Affinity"
