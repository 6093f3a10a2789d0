"""How long `evaluate --split networks` takes on a corpus of full size. Any arguments go to that command.

The traces are made up and the weights are random, so only the time means anything.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from kernelsight.corpus.store import write_shard
from kernelsight.phases.model import ROWS, Description, Model
from kernelsight.phases.networks import Network, shapes

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from made_up_corpus import COMMON, DEVICE, made_up_trace, made_up_traces

NETWORK = Network("temporal", width=80, layers=8, stages=3)
PROGRAM = "import typer, kernelsight.cli.evaluate as command; typer.run(command.evaluate)"


def main() -> None:
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.02, shape) for name, shape in shapes(NETWORK, len(ROWS)).items()}
    traces = made_up_traces(1000)
    traces += [made_up_trace(f"window{n}", COMMON, motif="networks", seed=n) for n in range(198)]
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "random.safetensors")
        size = model.write_bytes(Model(Description(NETWORK, (DEVICE.capability,), COMMON, False), weights).to_bytes())
        for first in range(0, len(traces), 300):
            write_shard(Path(folder, f"{first}.shard"), traces[first : first + 300])
        arguments = ["--corpus", folder, "--model", str(model), "--split", "networks", "--json", *sys.argv[1:]]
        began = time.monotonic()
        subprocess.run([sys.executable, "-c", PROGRAM, *arguments], stdout=subprocess.DEVNULL, check=True)
        wall, used = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{len(traces):,} traces, 200 of them networks, and a model of {size / 1e6:.1f} MB")
    print(f"{wall:.0f} s, {used.ru_utime + used.ru_stime:.0f} s of CPU, {used.ru_maxrss / 1024:.0f} MiB at most")


if __name__ == "__main__":
    main()
