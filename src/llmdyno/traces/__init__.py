"""Trace analysis: readers fill `columns.Trace`, `tally` sums it up, and the other modules make tables of the sums."""
