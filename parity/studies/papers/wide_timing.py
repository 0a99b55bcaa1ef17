"""Time and memory of PCA on 100 rows of 50,000 variables."""

import time
import timeit
import tracemalloc
from functools import partial

import numpy as np
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

import spatialnp_py as snp
from parity.studies._report import StudyReport


def write_report(report: StudyReport) -> None:
    X = np.random.default_rng(0).standard_normal((100, 50_000))
    rows = []
    for model in (
        PCA(svd_solver="full"),
        snp.SphericalPCA(),
        snp.SphericalPCA(score_type="sign"),
        snp.PairwiseDifferencePCA(),
        snp.PairwiseDifferencePCA(kind="lspdc"),
    ):
        fit = partial(model.fit, X)
        with threadpool_limits(1):
            seconds = min(
                timeit.repeat(fit, timer=time.process_time, number=1, repeat=3)
            )
            tracemalloc.start()
            fit()
            peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        rows.append([f"`{model!r}`", f"{seconds:.2f}", f"{peak_bytes / X.nbytes:.1f}"])
    header = ["Fit", "CPU seconds", "Peak memory/input"]
    report.write_table("evidence/pca.md", "wide-timing", header, rows)
