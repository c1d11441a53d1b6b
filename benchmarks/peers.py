"""The same queries in each tool. A method returns a function that gives its answer as an array."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
from generated import PLANTED, Shape, in_memory, write_store
from measuring import files

import actstore

TOP = 10


class Actstore:
    file = "float32.acts"
    EVERY_UNIT = "SELECT unit, {} FROM activations WHERE layer = 'c' AND {} GROUP BY unit"

    @classmethod
    def write(cls, path: Path, shape: Shape) -> None:
        write_store(path, shape, path.stem)

    def __init__(self, path: Path) -> None:
        self.ds = actstore.open(path)

    def _by_first(self, query: str):
        table = self.ds.sql(query).to_arrow()
        return lambda: np.stack(table.sort_by(table.column_names[0])[1].to_numpy())

    def correlate(self):
        return self._by_first(self.EVERY_UNIT.format("corr(value, depth)", "true"))

    def mean(self):
        return self._by_first("SELECT word, avg(c) FROM tokens GROUP BY word")

    def top(self):
        return self._by_first(self.EVERY_UNIT.format(f"arg_max(token_id, value, {TOP})", "true"))

    def one_unit(self):
        return self._by_first(f"SELECT 0, corr(c[{PLANTED}], depth) FROM tokens")

    def some_rows(self, first: int, last: int):
        rows = f"token_id BETWEEN {first} AND {last}"
        return self._by_first(self.EVERY_UNIT.format("corr(value, depth)", rows))


class Half(Actstore):
    file = "float16.acts"


class Read:
    """The limit: the store's bytes, copied on every core into buffers that stay in its cache."""

    file = Actstore.file

    def __init__(self, path: Path) -> None:
        self.files = files(path)

    def correlate(self) -> None:
        def read(path: Path) -> None:
            buffer = bytearray(512 << 10)
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            list(pool.map(read, self.files))

    mean = correlate


class InRam:
    file = "arrays"

    @classmethod
    def write(cls, path: Path, shape: Shape) -> None:
        tokens, values = in_memory(shape)
        path.mkdir()
        np.save(path / "c.npy", values)
        tokens.to_pandas().to_parquet(path / "tokens.parquet")

    def __init__(self, path: Path) -> None:
        import pandas as pd

        self.tokens, self.values = pd.read_parquet(path / "tokens.parquet"), np.load(path / "c.npy")
        self.frame = pd.DataFrame(self.values, copy=False)

    def correlate(self):
        depth, x = self.tokens.depth.to_numpy(), self.values
        y = (depth - depth.mean()).astype(np.float32)
        sums, products = np.stack([np.ones_like(y), y]) @ x
        return products / np.sqrt((np.einsum("ij,ij->j", x, x) - sums**2 / len(y)) * (y @ y))

    def mean(self):
        return self.frame.groupby(self.tokens.word).mean().to_numpy

    def top(self):
        """The usual way. Partitioning is several times quicker on a transposed strip."""
        found = []
        for start in range(0, self.values.shape[1], 16):
            strip = np.ascontiguousarray(self.values[:, start : start + 16].T)
            rows = strip.argpartition(-TOP)[:, -TOP:]
            order = np.argsort(-np.take_along_axis(strip, rows, 1))
            found.append(np.take_along_axis(rows, order, 1))
        return np.concatenate(found)

    def top_by_blocks(self):
        """The best tokens lie in the blocks that have the greatest maxima."""
        blocks = self.values.reshape(-1, 100, self.values.shape[1])
        best = np.ascontiguousarray(blocks.max(axis=1).T).argpartition(-TOP)[:, -TOP:]
        rows = (best[:, :, None] * 100 + np.arange(100)).reshape(len(best), -1)
        order = np.argsort(-np.take_along_axis(self.values.T, rows, 1))[:, :TOP]
        return np.take_along_axis(rows, order, 1)


class Sparse(InRam):
    """A product with a one-hot matrix reads each word's rows together, and sums in float32."""

    def mean(self):
        from scipy.sparse import csr_array

        codes, _ = self.tokens.word.factorize(sort=True)
        shares = (1 / np.bincount(codes)).astype(np.float32)[codes]
        return csr_array((shares, (codes, np.arange(len(codes))))) @ self.values


class DuckDB:
    """On Parquet without compression, with a column for each unit."""

    file = "wide.parquet"

    @classmethod
    def write(cls, path: Path, shape: Shape) -> None:
        import pyarrow.parquet as pq

        tokens, values = in_memory(shape)
        columns = {f"u{unit}": column for unit, column in enumerate(np.asfortranarray(values).T)}
        table = pa.table({"word": tokens["word"], "depth": tokens["depth"], **columns})
        pq.write_table(table, path, 122_880, compression=None, use_dictionary=["word", "depth"])

    def __init__(self, path: Path) -> None:
        import duckdb

        self.table = duckdb.connect().read_parquet(str(path))

    def correlate(self):
        return self.table.aggregate("corr(COLUMNS('^u'), depth)").fetchall()[0]

    def mean(self):
        means = self.table.aggregate("word, avg(COLUMNS('^u'))", "word").to_arrow_table()
        return lambda: np.column_stack(means.sort_by("word").columns[1:])


class Xarray:
    """With dask and flox, on Zarr without compression, in chunks of 64 MB."""

    file = "chunks.zarr"

    @classmethod
    def write(cls, path: Path, shape: Shape) -> None:
        import xarray

        tokens, values = in_memory(shape)
        codes = tokens.to_pandas().word.factorize(sort=True)[0]
        columns = {"word": ("token", codes), "depth": ("token", tokens["depth"].to_numpy())}
        data = xarray.Dataset({"c": (("token", "unit"), values), **columns})
        data = data.assign_coords(unit=np.arange(shape.units))
        encoding = {"c": {"chunks": (shape.rows, 32), "compressors": None}}
        data.to_zarr(path, encoding=encoding, consolidated=False)

    def __init__(self, path: Path) -> None:
        import xarray

        self.data = xarray.open_zarr(path, consolidated=False, mask_and_scale=False)

    def correlate(self):
        import dask
        import xarray

        x, depth = self.data.c, self.data.depth.load()
        y = (depth - depth.mean()).astype(np.float32)
        factors = xarray.concat([xarray.ones_like(y), y], "factor")
        (sums, products), squares = dask.compute(
            xarray.dot(factors, x, dim="token", optimize=True).data,
            xarray.dot(x, x, dim="token").data,
        )
        return products / np.sqrt((squares - sums**2 / len(y)) * float(y.dot(y)))

    def mean(self):
        from flox.xarray import xarray_reduce

        options = {"func": "mean", "skipna": False, "method": "blockwise"}
        means = xarray_reduce(self.data.c, self.data.word.load(), **options).compute()
        return means.transpose("word", "unit").to_numpy


class XarraySql:
    """It turns each value into a row for DataFusion."""

    file = Xarray.file

    def __init__(self, path: Path) -> None:
        import xarray_sql

        data = Xarray(path).data
        data = data.assign(word=data.word.load(), depth=data.depth.load())
        wide = {name: data[name].chunk(-1).broadcast_like(data.c) for name in ("word", "depth")}
        data = data.assign(wide).transpose("token", "unit").chunk(data.c.chunksizes)
        self.context = xarray_sql.XarrayContext()
        self.context.from_dataset("t", data.assign_coords(token=np.arange(data.sizes["token"])))

    def correlate(self):
        query = "SELECT corr(c, depth) FROM t GROUP BY unit ORDER BY unit"
        return self.context.sql(query).to_pandas().to_numpy().ravel

    def mean(self):
        means = self.context.sql("SELECT word, unit, avg(c) AS c FROM t GROUP BY word, unit")
        means = means.to_pandas()
        return lambda: means.pivot(index="word", columns="unit", values="c").to_numpy()
