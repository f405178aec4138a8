"""HDF5, and the formats that are built on it. Start at `reader`; `array` reads the values."""
