"""Search the paper's space for a method on any preset.

    python tuning/run.py nnpnu news_sci --data-dir DIR

Each JSON file here also runs as it is, on mnist_135: pubn tune --config tuning/pubn.json
"""

import json
import sys
from pathlib import Path

from keras_pubn.cli import main

if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    method, preset, *flags = sys.argv[1:]
    search = json.loads(Path(__file__).with_name(f"{method}.json").read_text())["search"]
    chosen = ["--config", preset, "--method", method, "--recipe", "paper"]
    sys.exit(main(["tune", *chosen, "--set", f"search={json.dumps(search)}", *flags]))
