"""The formats of scanners and microscopes."""
