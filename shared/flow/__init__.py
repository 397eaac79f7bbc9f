"""The mathematics of rectified flow. Time runs from 0, where samples start, to 1."""
