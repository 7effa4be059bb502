"""The fixed limits. Those that an operator may change are in `settings`."""

# An entry up to this size is handled in memory; a larger one is streamed.
SMALL_ENTRY_SIZE = 1 << 20
MAX_PREFETCH_ENTRY_SIZE = 4 << 20

MAX_LINE_SIZE = 4096  # The request line.
MAX_HEADER_SIZE = 8192
MAX_HEADERS = 64
MAX_HEAD_SIZE = 32 << 10  # The line and all headers.
MAX_JSON_SIZE = 160 << 10
MAX_ZSTD_WINDOW = 8 << 20  # As RFC 9659 has it for HTTP.

HEADER_SECONDS = 10
STALL_SECONDS = 20
MIN_BYTES_PER_SECOND = 4096
IDLE_SECONDS = 1800  # ccache keeps its connection open while it compiles.

# The longest that a request waits for an S3 that is silent, or for the server's own start-up work.
WAIT_SECONDS: float = 3
# While S3 is sending, a read waits for as long as the entry took to compile, up to this.
LONGEST_WAIT_SECONDS = 30

# No reported compile time counts for more, so that none can pin an entry.
MAX_COMPILE_MS = 30 * 60 * 1000

# What a pipeline run has stored for itself is served for so long.
RUN_SECONDS = 2 * 86400
