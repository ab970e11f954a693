"""Convert a hospital's exported tables to events.

`files` reads chunks of cells, `layout` assigns a role to each column, `scan` parses cells to numeric records, `spill`
groups them by stay, and `batch` builds events. `reader` runs both passes.
"""
