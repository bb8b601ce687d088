"""The checks, one file for each group. `runner` lists the groups."""
