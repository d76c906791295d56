"""Run each page's Python blocks as one program, and the examples, in the current folder."""

import re
import runpy
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)

for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]:
    if blocks := BLOCK.findall(page.read_text("utf-8")):
        print(f"Running {page.name}", flush=True)
        program = Path(f"{page.stem}_page.py")  # TensorFlow reads a function's source.
        program.write_text("\n".join(blocks), "utf-8")
        runpy.run_path(str(program), run_name="__main__")

for example in [*sorted(CHECKOUT.glob("examples/*.py")), CHECKOUT / "tuning/own_network.py"]:
    print(f"Running {example.name}", flush=True)
    sys.argv = [str(example)]
    runpy.run_path(str(example), run_name="__main__")
