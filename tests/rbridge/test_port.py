"""``--emit-python`` against the stub of SpatialNP, which any R can install."""

import runpy

import numpy as np
import pytest

from rbridge._port.tables import Table

pytestmark = [pytest.mark.requires_r("base"), pytest.mark.usefixtures("stub_spatialnp")]
OPTIONS = ["--emit-python", "port.py"]


def test_port_chains_results_and_protects_edits(run_audit, tmp_path):
    code = """
        library(SpatialNP)
        `a'"\\n1/0` <- my.x[c(1, 1:9), ]
        for (k in 1:2) {
          V <- SSCov(my.x * k)
        }
        SSCov(`a'"\\n1/0`)
        unit.shape <- to.shape(V)
        SSCov(my.x, na.action = na.omit)
    """
    data_directory = tmp_path / "port_data"
    status, report, _ = run_audit(code, options=OPTIONS)
    assert status == 0, report
    assert "4 equal to R's\n  1 verified" in report
    source = (tmp_path / "port.py").read_text()
    assert "# Prepared in R: my.x * k\n" in source
    assert (
        "# my analysis.R, line 6: V <- SSCov(my.x * k)\nV_2 = compat.SSCov(" in source
    )
    assert "unit_shape = compat.to_shape(V_2)" in source
    assert len(list(data_directory.glob("*.csv"))) == 3  # my.x is saved once
    namespace = runpy.run_path(tmp_path / "port.py")
    assert np.linalg.det(namespace["unit_shape"]) == pytest.approx(1)

    (data_directory / "notes.txt").write_text("mine")
    assert run_audit("SpatialNP::SSCov(my.x)", options=OPTIONS)[0] == 0
    names = {path.name for path in data_directory.iterdir()}
    assert names == {"my_x.csv", "manifest.json", "notes.txt"}

    for path in (data_directory / "my_x.csv", tmp_path / "port.py"):
        original_text = path.read_text()
        path.write_text(original_text + "# edited")
        status, _, output = run_audit("SpatialNP::SSCov(my.x)", options=OPTIONS)
        assert status == 2
        assert f"{path.name} exists" in output
        assert path.read_text().endswith("# edited")
        path.write_text(original_text)


def test_port_that_gives_other_results_is_not_written(run_audit, tmp_path, monkeypatch):
    def format_rounded_csv(table):
        return table.frame.round(2).to_csv(index=False)

    monkeypatch.setattr(Table, "format_csv", format_rounded_csv)
    status, _, output = run_audit("SpatialNP::SSCov(my.x)", options=OPTIONS)
    assert status == 2
    assert "does not reproduce SpatialNP::SSCov(my.x)" in output
    assert [path.suffix for path in tmp_path.iterdir()] == [".R"]
