"""Draws the README's picture: `streampca demo && python docs/demo_picture.py streampca-demo docs/demo.png`."""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import streampca
from streampca import plot

folder, out = map(Path, sys.argv[1:])
pca, scores = streampca.load(folder / "pca.zarr"), folder / "scores.zarr"

figure = Figure((10, 3.3), dpi=100, layout="constrained")
axes = figure.subplot_mosaic([["polar", "first"], ["polar", "second"]], width_ratios=[1.75, 1])
plot.polar_map(pca, scores, ax=axes["polar"]).set_title("A synthetic fish brain, coloured by preferred direction")
plot.component(pca, 1, ax=axes["first"]).set_xlabel("")
plot.component(pca, 2, ax=axes["second"]).set_xlabel("direction")
figure.savefig(out)
