"""Generate the figures of the model guides by running their examples."""

import re

import matplotlib.pyplot as plt

from parity.studies._report import StudyReport

# An example, directly followed by the figure that it draws, if any.
_EXAMPLE_PATTERN = re.compile(
    r"```python\n(.*?)```(?:\s*!\[[^]]*\]\(images/([\w-]+))?", re.S
)


def write_report(report: StudyReport) -> None:
    for name in ("pca.md", "models.md", "outliers.md", "classification.md"):
        page = (report.docs_directory / name).read_text(encoding="utf-8")
        namespace: dict[str, object] = {}
        for code, figure_name in _EXAMPLE_PATTERN.findall(page):
            exec(code, namespace)
            if figure_name:
                report.save_figure(figure_name, plt.gcf())
            plt.close("all")
