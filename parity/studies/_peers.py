"""Run an R package's method on the samples of a study."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from spatialnp_py._types import Floats

_R_SCRIPT_TEMPLATE = """
suppressMessages(library({package})); set.seed(0)
samples <- array(readBin("samples", "double", {size}), c({p}, {n}, {sample_count}))
method <- function(X) {expression}
seconds <- system.time(values <- apply(samples, 3, function(X) method(t(X))))[[1]]
writeBin(c(seconds, as.numeric(values)), "results")
"""


def evaluate_samples_in_r(
    package: str, expression: str, samples: Floats
) -> tuple[Floats, float]:
    """Evaluate the R `expression` on each X in `samples` (sample_count, n, p).

    Return one row of values per sample, and the mean CPU seconds per sample.
    """
    sample_count, n, p = samples.shape
    script = _R_SCRIPT_TEMPLATE.format(
        package=package,
        expression=expression,
        size=samples.size,
        n=n,
        p=p,
        sample_count=sample_count,
    )
    with tempfile.TemporaryDirectory() as working_directory:
        samples.tofile(Path(working_directory, "samples"))
        subprocess.run(
            ["Rscript", "-e", script], cwd=working_directory, check=True, timeout=600
        )
        results = np.fromfile(Path(working_directory, "results"))
    return results[1:].reshape(sample_count, -1), results[0] / sample_count


def load_r_dataset(package: str, name: str) -> Floats:
    """Return a data set of an R package, with factors as their integer codes."""
    expression = f"{{data({name}); c(ncol({name}), t(data.matrix({name})))}}"
    (values,), _ = evaluate_samples_in_r(package, expression, np.zeros((1, 1, 1)))
    column_count = int(values[0])
    return np.reshape(values[1:], (-1, column_count))
