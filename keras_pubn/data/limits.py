"""Sizes past which a file is refused. They lie above real data and below what exhausts memory."""

MAX_COLUMNS = 20_000
MAX_CELL_CHARACTERS = 10_000_000
MAX_LINE_CHARACTERS = 50_000_000
# A JSON array is parsed in memory; JSON Lines stream.
MAX_JSON_CHARACTERS = 500_000_000
MAX_IMAGE_PIXELS = 120_000_000
# Excel and .npz files are unpacked in memory; gzipped text streams.
MAX_UNPACKED_BYTES = 4 << 30
MAX_GZIP_RATIO = 200
GZIP_FREE_BYTES = 256 << 20
