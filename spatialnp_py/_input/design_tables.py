"""Assembly of one sample and its row labels from the data arguments of a design."""

import numpy as np

from .containers import Container, Label, list_labels
from .decimals import subtract_decimals
from .group_labels import extract_label_columns, parse_column_names, read_labels
from .sample import Groups, Sample
from .size_checks import check_same_stack_size
from .tables import InputPolicy, align_columns, align_complete_rows, convert_to_sample

# With fewer rows, an unnamed column can equal the labels by chance.
_MIN_ROWS_TO_DETECT_LABEL_COLUMN = 20


def build_labelled_sample(
    table: Container, label_arguments: dict[str, object], nan_policy: str | InputPolicy
) -> tuple[Sample, list[Groups | None]]:
    """Return the complete rows of X, and `Groups` or None for each label argument."""
    table, optional_factors = extract_label_columns(table, "X", label_arguments)
    factors = [factor for factor in optional_factors if factor is not None]
    sample = convert_to_sample(table, "X", allow_stack=True)
    sample, *factors = align_complete_rows([sample, *factors], nan_policy)
    for factor in factors:
        if len(factor.levels) > 1:
            _check_labels_not_in_sample(sample, factor, label_arguments[factor.name])
    factor_by_name = {factor.name: factor for factor in factors}
    return sample, [factor_by_name.get(name) for name in label_arguments]


def _extract_clusters(
    table: Container, name: str, clusters: object
) -> tuple[Container, Groups | None]:
    """Return `table` without the columns that `clusters` names, and the clusters."""
    table, labels = extract_label_columns(table, name, {"clusters": clusters})
    return table, labels[0]


def build_paired_differences(
    x_table: Container,
    y_table: Container,
    clusters: object,
    nan_policy: str | InputPolicy,
) -> tuple[Sample, Groups | None]:
    """Return X - Y for the complete pairs, and their clusters."""
    if parse_column_names(clusters, x_table):
        y_table, _ = _extract_clusters(y_table, "Y", clusters)
    x_table, cluster_labels = _extract_clusters(x_table, "X", clusters)
    first = convert_to_sample(x_table, "X", allow_stack=True)
    second = convert_to_sample(y_table, "Y", allow_stack=True)
    check_same_stack_size(first, second)
    if cluster_labels is None:
        first, second = align_complete_rows([first, second], nan_policy)
    else:
        first, second, cluster_labels = align_complete_rows(
            [first, second, cluster_labels], nan_policy
        )
    differences = subtract_decimals(first.values, align_columns(second, first).values)
    return first._replace(values=differences, name="X - Y"), cluster_labels


def concatenate_samples(
    x_table: Container,
    y_table: Container,
    clusters: object,
    nan_policy: str | InputPolicy,
) -> tuple[Sample, Groups, Groups | None]:
    """Return the complete rows of X and then of Y, their groups and their clusters.

    `clusters` names a column of both tables, or labels the rows of X and then of Y.
    """
    first_clusters = None
    second_clusters = None
    if parse_column_names(clusters, x_table):
        x_table, first_clusters = _extract_clusters(x_table, "X", clusters)
        y_table, second_clusters = _extract_clusters(y_table, "Y", clusters)
    first = convert_to_sample(x_table, "X", allow_stack=True)
    second = convert_to_sample(y_table, "Y", allow_stack=True)
    check_same_stack_size(first, second)
    if clusters is not None and first_clusters is None:
        first_clusters, second_clusters = _split_clusters(clusters, first.n, second.n)

    if first_clusters is None or second_clusters is None:
        first = align_complete_rows([first], nan_policy)[0]
        second = align_complete_rows([second], nan_policy)[0]
        cluster_labels = None
    else:
        first, first_clusters = align_complete_rows([first, first_clusters], nan_policy)
        second, second_clusters = align_complete_rows(
            [second, second_clusters], nan_policy
        )
        row_labels = _decode_labels(first_clusters) + _decode_labels(second_clusters)
        cluster_labels = read_labels(row_labels, "clusters")

    second = align_columns(second, first)
    values = np.concatenate([first.values, second.values], axis=-2)
    group_codes = np.zeros(first.n + second.n, dtype=np.intp)
    group_codes[first.n :] = 1
    sample = first._replace(values=values, name="X and Y", index=None)
    return sample, Groups(group_codes, ["X", "Y"]), cluster_labels


def _split_clusters(
    clusters: object, x_row_count: int, y_row_count: int
) -> tuple[Groups, Groups]:
    """Split one label per row of X and Y, by position, into the labels of each."""
    labels = read_labels(clusters, "clusters")._replace(index=None)
    if labels.n != x_row_count + y_row_count:
        raise ValueError(
            f"clusters has {labels.n} labels, but it must label the {x_row_count} rows "
            f"of X and then the {y_row_count} of Y."
        )
    x_labels = labels.take_rows(slice(x_row_count))
    y_labels = labels.take_rows(slice(x_row_count, None))
    return x_labels, y_labels


def _decode_labels(labels: Groups) -> list[Label]:
    return [labels.levels[code] for code in labels.codes]


def _check_labels_not_in_sample(
    sample: Sample, labels: Groups, argument: object
) -> None:
    """Raise `ValueError` if a column of the sample holds the labels.

    That column would be tested as a measurement, and would always be significant.
    `argument` is the value from which `labels` was read.
    """
    if sample.values.ndim > 2 or sample.p == 1 or sample.by_position:
        return
    column = _find_column_equal_to_labels(sample, labels)
    if column is None:
        column = _find_recoded_label_column(sample, labels, argument)
    if column is not None:
        raise ValueError(
            f"{labels.name} is also {sample.describe_column(column)}, which would be "
            "tested as a measurement. Drop that column from X, or if it is a "
            "measurement, pass the labels as a list of strings."
        )


def _find_column_equal_to_labels(sample: Sample, labels: Groups) -> int | None:
    """Return the index of the first column that equals the labels, or None."""
    if sample.columns is None and sample.n < _MIN_ROWS_TO_DETECT_LABEL_COLUMN:
        return None
    if labels.levels[labels.codes[0]] not in sample.values[0].tolist():
        return None
    numeric_levels = [
        level if isinstance(level, int | float) else np.nan for level in labels.levels
    ]
    numeric_labels = np.array(numeric_levels, dtype=float)[labels.codes, None]
    columns = np.flatnonzero((sample.values == numeric_labels).all(axis=0))
    return int(columns[0]) if len(columns) else None


def _find_recoded_label_column(
    sample: Sample, labels: Groups, argument: object
) -> int | None:
    """Return the index of a column that is named as `argument` and constant in groups.

    This detects labels such as ``X.month.astype(str)``.
    """
    series_name = getattr(argument, "name", None)
    if series_name is None or sample.columns is None:
        return None
    for column, column_name in enumerate(list_labels(sample.columns)):
        if column_name == series_name:
            _, first_rows = np.unique(labels.codes, return_index=True)
            values = sample.values[:, column]
            if (values == values[first_rows[labels.codes]]).all():
                return column
    return None
