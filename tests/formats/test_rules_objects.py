"""Any Python object, from any entry point, gives the answer or an error with a remedy."""

import array
import collections
import io
import pickle
import types

import dask
import dask.array as da
import dask.bag
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
import zarr
from array_checks import assert_reads

import streampca
from streampca import PCA, formats
from streampca.errors import DataError, StreamPCAError

ROWS = np.random.default_rng(0).integers(1, 50, (40, 4)).astype(float)
FRAME = pd.DataFrame(ROWS, columns=list("abcd"))
VARIANCES = np.linalg.eigvalsh(np.cov(ROWS.T))[:1:-1]


class Tensor:
    """As PyTorch's, which NumPy may not convert while it has a gradient or is on another device."""

    shape, ndim = ROWS.shape, 2

    def __init__(self, gradient=False, device="cpu"):
        self.gradient, self.device = gradient, device

    def detach(self):
        return Tensor(device=self.device)

    def cpu(self):
        return Tensor(self.gradient)

    def __array__(self, dtype=None, copy=None):
        if self.gradient or self.device != "cpu":
            raise RuntimeError("not now")
        return ROWS


def partitioned(frame=FRAME):
    return dd.from_pandas(frame, npartitions=3)


READ = {
    "Dask DataFrame": partitioned,
    "filtered Dask DataFrame": lambda: partitioned(pd.concat([-FRAME, FRAME], ignore_index=True)).query("a > 0"),
    "Dask DataFrame of several types": lambda: partitioned(FRAME.astype({"a": "Int8", "b": "u2"})),
    "pyarrow table": lambda: pa.concat_tables([pa.table(FRAME)[:7], pa.table(FRAME)[7:]]),
    "pyarrow batch": lambda: pa.record_batch(FRAME.astype({"a": "i1"})),
    "columns of one name": lambda: FRAME.set_axis(list("aabb"), axis=1),
    "nested columns": lambda: FRAME.set_axis(pd.MultiIndex.from_product([[1, 2], ["x", "y"]]), axis=1),
    "dates as columns": lambda: FRAME.set_axis(pd.date_range("2020", periods=4, tz="UTC"), axis=1),
    "sparse columns": lambda: FRAME.astype(pd.SparseDtype(float, 0)),
    "Arrow columns": lambda: FRAME.astype("int32[pyarrow]"),
    "stacked DataArray": lambda: xr.DataArray(ROWS.reshape(40, 2, 2), dims=list("tyx")).stack(site=list("yx")),
    "tensor": lambda: Tensor(gradient=True),
    "deque": lambda: collections.deque(ROWS),
    "memoryview": lambda: ROWS.data,
    "Series as rows": lambda: [row for _, row in FRAME.iterrows()],
}
REFUSED = {
    "column 'site'": lambda: partitioned(FRAME.assign(site="x")),
    "column 'day'": lambda: pa.table(FRAME.assign(day=pd.Timestamp(0))),
    "column 'z'": lambda: FRAME.assign(z=1j),
    "compute_chunk_sizes": lambda: partitioned().values,
    r"Delayed.*compute": lambda: dask.delayed(np.ones)((4, 2)),
    r"Bag.*compute": lambda: dask.bag.from_sequence(ROWS),
    r"GroupBy.*give a DataFrame": lambda: FRAME.groupby("a"),
    "Timestamp": lambda: pd.Timestamp(0),
    r"Rolling.*DataArray": lambda: xr.DataArray(ROWS).rolling(dim_0=2),
    r"Attributes.*zarr\.Array": lambda: zarr.array(ROWS).attrs,
    "Schema": lambda: pa.table(FRAME).schema,
    r"cpu\(\)": lambda: Tensor(device="gpu"),
    r"dict.*DataFrame": lambda: FRAME.to_dict("list"),
    r"UserDict.*DataFrame": lambda: collections.UserDict(a=1),
    r"set.*sorted": lambda: {"a.npy"},
    r"dict_values.*list\(data\)": lambda: {"a": ROWS}.values(),
    r"BytesIO.*path": lambda: io.BytesIO(b"1,2\n"),
    r"StringIO.*path": lambda: io.StringIO("1,2\n"),
    "frombuffer": ROWS.tobytes,
    "SimpleNamespace": types.SimpleNamespace,
    "sparse": lambda: scipy.sparse.csr_array(ROWS),
    "is sparse": lambda: da.from_array(scipy.sparse.csr_matrix(ROWS), asarray=False),
    r"numpy\.array\(data, float\)": lambda: [[1, None], [2, 3]],
    "objects": lambda: ROWS.astype(object),
    "strings": lambda: ROWS.astype(str),
    "dates": lambda: ROWS.astype("M8[s]"),
    "fields": FRAME.to_records,
}
ODD = {
    "number": lambda: 3,
    "generator": lambda: (row for row in ROWS),
    "empty generator": lambda: iter(()),
    "no axes": lambda: xr.DataArray(1.0),
    "no axes in Dask": lambda: da.ones(()),
    "no columns": pd.DataFrame,
    "no Arrow columns": lambda: pa.table({}),
    "no rows": lambda: partitioned().query("a < 0"),
    "Dask Series": lambda: partitioned().a,
    "Dask Index": lambda: partitioned().index,
    "Dask scalar": lambda: partitioned().a.sum(),
    "Index": lambda: FRAME.index,
    "MultiIndex": lambda: FRAME.stack().index,
    "pandas array": lambda: pd.array([1, None]),
    "Arrow array": lambda: pa.array([[1], [2, 3]]),
    "array module": lambda: array.array("d", [1, 2]),
    "DataTree": xr.DataTree,
    "coordinates": lambda: xr.DataArray(ROWS).coords,
    "class": lambda: pd.DataFrame,
    "function": lambda: np.ones,
}


def uses(make):
    """Each way to give an object, alone, in a list and as a batch."""
    fitted = PCA(2).fit(ROWS)
    for verb in (PCA(2).fit, PCA(2).partial_fit, fitted.transform, fitted.inverse_transform, streampca.open):
        yield lambda verb=verb: verb(make())
        yield lambda verb=verb: verb([make(), make()])
        yield lambda verb=verb: verb(iter([make()]))
    for option in ("mask", "feature_weights", "confounds"):
        yield lambda option=option: streampca.open(ROWS, **{option: make()})


@pytest.mark.parametrize("name", READ)
def test_objects_that_are_read(name):
    make = READ[name]
    assert_reads(formats.wrap(make()), ROWS)
    for pca in (PCA(2).fit(make()), PCA(2).partial_fit(make()), PCA(2).fit(iter([make()]))):
        np.testing.assert_allclose(pca.explained_variance_, VARIANCES)
    np.testing.assert_allclose(pca.transform(make()), pca.transform(ROWS), atol=1e-9)


@pytest.mark.parametrize("message", REFUSED)
def test_objects_that_are_refused(message):
    with pytest.raises(DataError, match=message):
        PCA(2).fit(REFUSED[message]())


@pytest.mark.parametrize("name", [*READ, *REFUSED, *ODD])
def test_no_object_gives_a_raw_exception(name):
    raw = []
    for use in uses((READ | REFUSED | ODD)[name]):
        try:
            use()
        except Exception as error:
            raw += [] if isinstance(error, StreamPCAError) else [error]
    assert not raw


def test_nulls_and_masks_are_missing_values():
    expected = np.array([[1, np.nan], [np.nan, 1]])
    table = pa.table({"n": [1, None], "ok": [None, True]})
    frame = pd.DataFrame({"n": pd.array([1, None]), "ok": pd.array([None, True])})
    for data in (table, partitioned(frame), list(np.ma.masked_equal(np.eye(2), 0))):
        assert_reads(pickle.loads(pickle.dumps(formats.wrap(data))), expected)
    for data in (table, partitioned(frame)):
        assert formats.wrap(data).coordinate(1).values.tolist() == ["n", "ok"]
