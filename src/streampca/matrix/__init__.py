"""N-d arrays seen as one matrix of samples × features.

A `source` is some arrays and the `options` for reading them. Each array becomes a `run`: a `selection` of it, with its
`axes`, its `overlays` (mask, weights and confounds) and its `steps` along time, and without its `unwritten` time
points. Runs with the same features make a `matrix`, and `times` compares and joins their time axes.

A pass reads each run in `tiles`, turns those into `pieces` of the matrix, and takes a `fingerprint` for the record.
"""
