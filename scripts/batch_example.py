#!/usr/bin/env python3
"""Fit each HDF5 file in a folder on its own, then merge the models into that of all the files together.

    python scripts/batch_example.py recordings/ results/ -k 20 --dataset movie

It is safe to run again: a file that has its model is only checked for new time points, and a fit that was
interrupted resumes. A bad file is reported and left out, and the exit status is then 1.
"""

import argparse
import sys
from pathlib import Path

import streampca


def model_of(file: Path, model: Path, count: int, memory: str | None, dataset: str | None) -> streampca.PCA:
    if model.exists():
        return streampca.update(model, file, n_components=count, memory=memory).pca
    return streampca.fit(streampca.open(file, dataset=dataset), model, n_components=count, memory=memory)


def show(name: str, pca: streampca.PCA) -> None:
    share = pca.explained_variance_ratio_.sum()
    print(f"{name!r}: {pca.n_samples_seen_:,} samples, {share:.1%} of the variance in {pca.n_components_} components")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds the .h5, .hdf5 and .nwb files")
    parser.add_argument("results", type=Path, help="gets NAME.zarr for each file, and all.zarr")
    parser.add_argument("-k", type=int, default=10, help="the number of components (default: 10)")
    parser.add_argument("--dataset", help="the array inside each file, if it has several")
    parser.add_argument("--memory", help="a budget such as 2GB")
    given = parser.parse_args()

    files = sorted(file for file in given.folder.glob("*") if file.suffix.lower() in (".h5", ".hdf5", ".nwb"))
    if not files:
        parser.error(f"{given.folder} holds no HDF5 file")
    given.results.mkdir(parents=True, exist_ok=True)

    models = []
    for file in files:
        model = given.results / f"{file.name}.zarr"
        try:
            show(file.name, model_of(file, model, given.k, given.memory, given.dataset))
            models.append(model)
        except streampca.StreamPCAError as error:
            print(f"left out: {error}", file=sys.stderr)
    if models:
        show("all", streampca.merge(models, given.results / "all.zarr", overwrite=True, memory=given.memory))
    return 0 if len(models) == len(files) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except streampca.StreamPCAError as error:
        sys.exit(str(error))
