"""Conversion and validation of the arguments of public functions.

Data flow in one direction:

1. `containers.read_table` converts a data argument, once, to a known container type.
2. `group_labels` removes the label columns, and with `factors` encodes them as
   `Groups`.
3. `tables` converts the remaining columns to a `Sample` of float64, aligns the rows
   of all arguments (see `alignment`), applies `nan_policy` and runs `data_checks`.
4. `design_tables` pairs or concatenates two tables, and `design` combines the sample
   and its labels into a `Design`.

`options` validates scalar arguments, and `validation` vectors and matrices.
"""
