"""TIFF: plain stacks, ImageJ's, OME's, Micro-Manager's and ScanImage's, in one file or in many.

Start at `reader`. `series` finds what one file holds, and `ome` and `scanimage` work out where the pages of an array
lie among several files. `pages` reads them, and `calibration` turns the stored numbers into what they stand for.
"""
