"""Quarto documents, against the stub of SpatialNP."""

import pytest

pytestmark = [
    pytest.mark.requires_r("knitr"),
    pytest.mark.usefixtures("stub_spatialnp"),
]


def format_chunk(*lines):
    return "\n".join(["", "```{r}", *lines, "```", ""])


DISABLED_CHUNK = format_chunk("file.create('ran')")
CHECKED_CALL = "SpatialNP::SSCov(as.matrix(swiss[1:3]))"


def test_includes_inline_code_and_error_option(run_audit, tmp_path):
    (tmp_path / "parts").mkdir()
    # A nested include is relative to the main document.
    (tmp_path / "parts" / "_outer.qmd").write_text("{{< include _inner.qmd >}}\n")
    (tmp_path / "_inner.qmd").write_text(format_chunk(f"V <- {CHECKED_CALL}"))
    document = "\n".join(
        [
            "---\nexecute:\n  error: true\n---",
            format_chunk("stop('tolerated')"),
            '{{< include "parts/_outer.qmd" >}}\n',
            "`{r} SpatialNP::to.shape(V)[1]`, but not `{{r}} file.create('ran')`.",
            format_chunk("#| eval: false", "file.create('ran')"),
        ]
    )
    status, report, _ = run_audit(document, options=["--strict"], suffix=".qmd")
    assert status == 0, report
    assert "SpatialNP calls: 2 (agrees: 2)" in report
    assert "compat.to_shape(V)" in report
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("project", "front_matter"),
    [
        (None, "execute:\n  eval: false"),
        ("execute:\n  eval: false", "title: Shapes"),
        ("execute:\n  eval: true", "format:\n  html:\n    execute:\n      eval: false"),
    ],
)
def test_disabled_chunk_never_runs(project, front_matter, run_audit, tmp_path):
    if project:
        (tmp_path / "_quarto.yml").write_text(f"{project}\n")
    enabled_chunk = format_chunk("#| eval: true", CHECKED_CALL)
    document = f"---\n{front_matter}\n---\n{DISABLED_CHUNK}{enabled_chunk}"
    status, report, _ = run_audit(document, suffix=".qmd")
    assert status == 0, report
    assert "SpatialNP calls: 1 (agrees: 1)" in report
    assert not (tmp_path / "ran").exists()


def test_missing_include_fails_the_audit(run_audit):
    document = f"{format_chunk(CHECKED_CALL)}\n{{{{< include _absent.qmd >}}}}\n"
    status, _, output = run_audit(document, suffix=".qmd")
    assert status == 2
    assert "_absent.qmd does not exist" in output
