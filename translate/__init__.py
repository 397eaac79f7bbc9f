"""Unpaired image translation with Eq. 20 of the paper."""
