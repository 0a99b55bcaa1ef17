"""The design of a study: its observations, groups, blocks and clusters."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._errors import InsufficientDataError
from .._types import Booleans, Floats, Indexer, Integers
from .containers import Label, read_table
from .data_checks import format_labels
from .decimals import subtract_decimals
from .design_tables import (
    build_labelled_sample,
    build_paired_differences,
    concatenate_samples,
)
from .options import validate_bool
from .sample import Groups, Sample
from .tables import InputPolicy
from .validation import validate_vector

# A group needs this many independent units for a separate variance estimate.
MIN_UNITS_FOR_UNPOOLED_VARIANCE = 6
# With at least this many blocks, the blocks are treated as the independent units.
MIN_BLOCKS_AS_UNITS = 8
# With more pairs per row, cells are large and their means are nearly symmetric.
_MAX_PAIRS_PER_ROW = 10


class Design(NamedTuple):
    """The data and the null hypothesis of a location problem.

    Without `groups`, the null hypothesis is that the location equals `null_value`.
    With `groups`, it is that the first group minus the second equals `null_value`,
    which is zero if there are more than two groups.
    """

    name: str  # starts the title of a result, as in "Two-sample"
    sample: Sample
    groups: Groups | None
    null_value: Floats  # (p,)
    blocks: Groups | None = None  # if given, rows are sorted by block, then by group
    clusters: Groups | None = None  # the independent units, if rows are dependent
    owns_values: bool = False  # True if `sample` shares no memory with an argument
    is_pairwise: bool = False  # the rows are all pairwise differences within blocks

    @property
    def residual_df(self) -> int:
        """The residual degrees of freedom of the additive model: groups + blocks."""
        df = self.sample.n - 1
        for factor in (self.groups, self.blocks):
            if factor is not None:
                df -= len(factor.levels) - 1
        return df

    def shift_to_null(self) -> Sample:
        """Return the sample, with `null_value` subtracted from the first group."""
        if self.groups is None or not self.null_value.any():
            return self.sample
        first_group_indicator = (self.groups.codes == 0)[:, None]
        shifts = first_group_indicator * self.null_value
        return self.sample.replace_values(subtract_decimals(self.sample.values, shifts))

    def copy_values(self) -> "Design":
        """Return a design whose values share no memory with the caller's arguments."""
        if self.owns_values:
            return self
        sample = self.sample.replace_values(self.sample.values.copy())
        return self._replace(sample=sample)

    def take_rows(self, rows: Indexer) -> "Design":
        """Return the design of a subset of the rows."""
        return self._replace(
            sample=self.sample.take_rows(rows),
            groups=_select_label_rows(self.groups, rows),
            blocks=_select_label_rows(self.blocks, rows),
            clusters=_select_label_rows(self.clusters, rows),
        )

    def to_paired_differences(self) -> "Design":
        """Reduce two groups in blocks to one sample of within-block differences.

        A cell is one group in one block. Each block gives the difference of its two
        cell means. For skewed data, means of unequal numbers of rows have different
        medians, so small unequal cells give all their pairwise differences instead,
        with the blocks as clusters. This choice is a heuristic.

        A design without blocks, or with a few large blocks, is returned unchanged.
        """
        if self.blocks is None or self.groups is None:
            return self
        cell_sizes = np.bincount(2 * self.blocks.codes + self.groups.codes)
        has_few_blocks = len(cell_sizes) < 2 * MIN_BLOCKS_AS_UNITS
        if has_few_blocks and cell_sizes.min() >= MIN_UNITS_FOR_UNPOOLED_VARIANCE:
            return self
        values = self.sample.values
        clusters = self.clusters
        cell_starts = cell_sizes.cumsum() - cell_sizes
        first_sizes = cell_sizes[::2]
        second_sizes = cell_sizes[1::2]
        is_unbalanced = (first_sizes != second_sizes).any()
        max_pair_count = _MAX_PAIRS_PER_ROW * self.sample.n
        is_pairwise = is_unbalanced and first_sizes @ second_sizes <= max_pair_count
        if is_pairwise:
            first_rows, second_rows = _list_within_block_pairs(cell_starts, cell_sizes)
            differences = subtract_decimals(
                values[..., first_rows, :], values[..., second_rows, :]
            )
            if clusters is None:
                clusters = self.blocks
        else:
            first_rows = cell_starts[::2]
            means = np.add.reduceat(values, cell_starts, axis=-2) / cell_sizes[:, None]
            differences = subtract_decimals(means[..., ::2, :], means[..., 1::2, :])
        return Design(
            "Paired",
            Sample(differences, self.sample.name, self.sample.columns),
            groups=None,
            null_value=self.null_value,
            clusters=_select_label_rows(clusters, first_rows),
            is_pairwise=bool(is_pairwise),
        )


def _select_label_rows(labels: Groups | None, rows: Indexer) -> Groups | None:
    return None if labels is None else labels.take_rows(rows)


def _list_within_block_pairs(
    cell_starts: Integers, cell_sizes: Integers
) -> tuple[Integers, Integers]:
    """Pair each row of the first group with each row of the second in its block.

    The arguments have shape (2 * n_blocks,), and group g of block b is cell 2b + g.
    Returns the two row indices of every pair, each of shape (n_pairs,).
    """
    second_sizes = cell_sizes[1::2]
    pair_counts = cell_sizes[::2] * second_sizes
    pair_blocks = np.repeat(np.arange(len(pair_counts)), pair_counts)
    index_in_block = np.arange(len(pair_blocks)) - pair_blocks.searchsorted(pair_blocks)
    first_offsets, second_offsets = np.divmod(index_in_block, second_sizes[pair_blocks])
    first_rows = cell_starts[2 * pair_blocks] + first_offsets
    second_rows = cell_starts[2 * pair_blocks + 1] + second_offsets
    return first_rows, second_rows


def read_design(
    X: object,
    Y: object = None,
    *,
    groups: object = None,
    blocks: object = None,
    clusters: object = None,
    paired: object = False,
    null_value: object = 0,
    nan_policy: str | InputPolicy,
    groups_name: str = "groups",
    null_name: str = "null_value",
) -> Design:
    """Read and validate the data arguments of a location test or estimate.

    `groups_name` and `null_name` are the caller's names for `groups` and
    `null_value`, for error messages.
    """
    if Y is not None and groups is not None:
        raise ValueError(f"Give either a second sample Y or {groups_name}, not both.")
    if blocks is not None and groups is None:
        raise ValueError("blocks needs groups: the treatments compared in each block.")
    is_paired = validate_bool("paired", paired)
    if is_paired and Y is None:
        raise ValueError("paired=True needs the second sample Y.")

    x_table = read_table(X, "X")
    group_labels = None
    block_labels = None
    if Y is None:
        label_arguments = {groups_name: groups, "blocks": blocks, "clusters": clusters}
        sample, labels = build_labelled_sample(x_table, label_arguments, nan_policy)
        group_labels, block_labels, cluster_labels = labels
    elif is_paired:
        sample, cluster_labels = build_paired_differences(
            x_table, read_table(Y, "Y"), clusters, nan_policy
        )
    else:
        sample, group_labels, cluster_labels = concatenate_samples(
            x_table, read_table(Y, "Y"), clusters, nan_policy
        )

    design = Design(
        _get_design_name(is_paired, group_labels, block_labels),
        sample,
        group_labels,
        validate_vector(null_value, sample, null_name, allow_scalar=True),
        block_labels,
        cluster_labels,
        owns_values=Y is not None,
    )
    return _normalize_design(design, null_name)


def select_design_rows(design: Design, rows: Indexer) -> Design:
    """Return the design of some rows, normalized and checked as by `read_design`."""
    return _normalize_design(design.take_rows(rows), "null_value")


def drop_incomplete_rows(design: Design) -> Design:
    """Return the design of the rows without a missing value."""
    is_complete = np.asarray(~np.isnan(design.sample.values).any(axis=-1))
    if not is_complete.any():
        raise InsufficientDataError(
            f"No row of {design.sample.name} is complete. "
            'location_test(..., statistic="max") uses the observed rows of each column.'
        )
    return select_design_rows(design, is_complete)


def _normalize_design(design: Design, null_name: str) -> Design:
    """Sort any blocks, check the level counts, and drop clusters of single rows."""
    if design.blocks is not None:
        design = _sort_by_block(design)
    _check_level_counts(design, null_name)
    clusters = design.clusters
    if clusters is not None and len(clusters.levels) == clusters.n:
        return design._replace(clusters=None)  # every row is independent
    return design


def stack_designs(designs: Sequence[Design]) -> Iterator[tuple[list[int], Design]]:
    """Yield the indices of designs that have the same labels, and them as one stack."""
    indices_by_labels: dict[tuple[object, ...], list[int]] = {}
    for index, design in enumerate(designs):
        factors = (design.groups, design.blocks, design.clusters)
        key = [None if factor is None else factor.codes.tobytes() for factor in factors]
        indices_by_labels.setdefault((design.sample.n, *key), []).append(index)
    for indices in indices_by_labels.values():
        first = designs[indices[0]]
        shape = (-1, first.sample.n, first.sample.p)
        values = [designs[index].sample.values.reshape(shape) for index in indices]
        sample = Sample(np.concatenate(values), first.sample.name, first.sample.columns)
        yield indices, first._replace(sample=sample)


def _get_design_name(
    is_paired: bool, groups: Groups | None, blocks: Groups | None
) -> str:
    if is_paired:
        return "Paired"
    if groups is None:
        return "One-sample"
    if blocks is not None:
        return "Blocked"
    if len(groups.levels) == 2:
        return "Two-sample"
    return "Several-sample"


def _check_level_counts(design: Design, null_name: str) -> None:
    """Check that the numbers of groups, blocks and clusters permit a comparison."""
    groups = design.groups
    for factor in (groups, design.blocks, design.clusters):
        if factor is not None and len(factor.levels) < 2:
            raise InsufficientDataError(
                f"{factor.name} has only one level, {factor.levels[0]!r}, in every "
                "row: nothing to compare."
            )
    if groups is None:
        return
    if len(groups.levels) == groups.n:
        raise InsufficientDataError(
            f"{groups.name} has a different label for every row: nothing to compare."
        )
    if len(groups.levels) > 2 and design.null_value.any():
        raise ValueError(
            f"A {null_name} other than zero needs one or two groups, but {groups.name} "
            f"has {len(groups.levels)}."
        )


def find_units_with_mixed_labels(labels: Integers, units: Integers) -> Booleans:
    """Return a (n_units,) mask of the units whose rows have more than one label.

    `labels` and `units` are codes of shape (n,).
    """
    label_by_unit = np.empty(units.max() + 1, labels.dtype)
    label_by_unit[units] = labels  # keeps one label of each unit
    return np.bincount(units, labels != label_by_unit[units]) > 0


def _sort_by_block(design: Design) -> Design:
    """Sort the rows by block and then by group, and drop blocks with only one group."""
    assert design.groups is not None
    assert design.blocks is not None
    group_codes = design.groups.codes
    block_codes = design.blocks.codes
    has_several_groups = find_units_with_mixed_labels(group_codes, block_codes)
    has_comparison = has_several_groups.any()
    # A single group is reported by `_check_level_counts`.
    if not has_comparison and len(design.groups.levels) > 1:
        raise InsufficientDataError(
            f"No block of {design.sample.name} holds more than one group: nothing to "
            "compare. For subjects that stay in one group, use clusters=, not blocks=."
        )
    if (
        design.clusters is not None
        and find_units_with_mixed_labels(design.clusters.codes, block_codes).any()
    ):
        raise ValueError("Each block must lie within one cluster.")
    order = np.lexsort((group_codes, block_codes))
    if has_comparison:
        order = order[has_several_groups[block_codes[order]]]
    return design.take_rows(order)


def _are_groups_connected(groups: Groups, clusters: Groups) -> bool:
    """Return whether every two groups are linked by a chain of shared clusters."""
    is_reached = groups.codes == 0
    while True:
        has_reached_cluster = np.isin(clusters.codes, clusters.codes[is_reached])
        extended = np.isin(groups.codes, groups.codes[has_reached_cluster])
        if extended.all() or np.array_equal(extended, is_reached):
            return bool(extended.all())
        is_reached = extended


def compare_within_clusters(design: Design) -> Design:
    """Make the clusters blocks too, if most of them hold several of the groups.

    Differences between the clusters' levels then cost no power. As in any blocked
    design, a cluster with one group is dropped. If each has a group at most once, it
    is only a block.
    """
    groups = design.groups
    clusters = design.clusters
    if groups is None or clusters is None or design.blocks is not None:
        return design
    has_several_groups = find_units_with_mixed_labels(groups.codes, clusters.codes)
    spanning_count = np.count_nonzero(has_several_groups)
    if spanning_count < max(len(has_several_groups) / 2, 2):
        return design
    if not _are_groups_connected(groups, clusters):
        return design
    design = _sort_by_block(design._replace(name="Within-cluster", blocks=clusters))
    assert design.groups is not None
    assert design.blocks is not None
    starts_cell = np.diff(design.groups.codes) | np.diff(design.blocks.codes)
    return design._replace(clusters=None) if starts_cell.all() else design


def select_two_groups(
    design: Design, groups: Groups, first_code: int, second_code: int
) -> Design:
    """Return the design of two groups, keeping only the blocks that contain both."""
    levels = [groups.levels[first_code], groups.levels[second_code]]
    first_rows = np.flatnonzero(groups.codes == first_code)
    second_rows = np.flatnonzero(groups.codes == second_code)
    rows = np.concatenate([first_rows, second_rows])
    pair_codes = (groups.codes[rows] == second_code).astype(np.intp)
    sample_name = design.sample.name
    if len(groups.levels) > 2 or design.blocks is not None:
        sample_name += f" (groups {levels[0]!r} and {levels[1]!r})"
    pair = design._replace(
        sample=design.sample.take_rows(rows)._replace(name=sample_name),
        groups=Groups(pair_codes, levels),
        blocks=_select_label_rows(design.blocks, rows),
        clusters=_select_label_rows(design.clusters, rows),
    )
    if pair.blocks is None:
        return compare_within_clusters(pair._replace(name="Two-sample"))
    if find_units_with_mixed_labels(pair_codes, pair.blocks.codes).any():
        pair = _sort_by_block(pair)
        if pair.sample.n > 2:
            return pair
    raise InsufficientDataError(
        f"Groups {levels[0]!r} and {levels[1]!r} share too few blocks to compare."
    )


def select_shift_design(
    design: Design, pair: Sequence[Label] | None
) -> tuple[Design, str]:
    """Return the design for estimating one location or one shift, and its description.

    `pair` names the two groups of the shift. It is optional if there are only two.
    """
    groups = design.groups
    if groups is None:
        if pair is not None:
            raise ValueError(
                f"pair={pair!r} names two groups, but the data have no groups."
            )
        return design, design.sample.name
    if pair is None and len(groups.levels) > 2:
        raise ValueError(
            f"A shift is between two groups, but there are {len(groups.levels)}. "
            f"Choose two, as in pair=({groups.levels[0]!r}, {groups.levels[1]!r})."
        )
    labels = groups.levels if pair is None else pair
    has_two_labels = isinstance(labels, list | tuple | np.ndarray) and len(labels) == 2
    if not has_two_labels or labels[0] == labels[1]:
        raise ValueError(f"pair must be two different labels, not {pair!r}.")
    first_code = get_group_code(groups, labels[0], "Each element of pair")
    second_code = get_group_code(groups, labels[1], "Each element of pair")
    description = f"{labels[0]} minus {labels[1]}"
    pair_design = select_two_groups(design, groups, first_code, second_code)
    if design.blocks is not None:
        description += " within blocks"
    elif pair_design.blocks is not None:
        description += " within clusters"
    return pair_design.to_paired_differences(), description


def get_group_code(groups: Groups, label: Label, name: str) -> int:
    """Return the code of `label`, the value of the argument `name`."""
    levels = list(groups.levels)
    if label not in levels:
        raise ValueError(
            f"{name} must be one of the labels {format_labels(levels, 10)}, "
            f"not {label!r}."
        )
    return levels.index(label)
