"""Looking at a model before capturing it."""

from typing import Any

import pyarrow as pa

from actstore._results.result import Result
from actstore.ingest.capture.layer_choice import inner, offered
from actstore.ingest.models.inner_layers import STEMS
from actstore.ingest.models.load import load
from actstore.ingest.models.options import Options
from actstore.ingest.models.survey import survey


def list_layers(model: Any, *, paths: bool = False, **options: Any) -> Result:
    """What `Dataset.capture` can take from a model: the columns layer, units and source.

    Without `paths`, dotted module paths and the layers inside blocks, such as resid_mid0, are left
    out where the model has named layers. Other options are those of `capture`.
    """
    if hasattr(model, "named_modules"):  # it will read no text
        options = {"tokenizer": list, **options}
    loaded = load(model, Options.of(options))
    sites = offered(loaded, found := survey(loaded))
    if paths and loaded.named:
        sites |= {
            n: site
            for n, site in inner(loaded, found).sites.items()
            if n.startswith(STEMS) and "." not in n
        }
    rows = [
        {"layer": name, "units": site.units, "source": str(site.tap)}
        for name, site in sites.items()
        if paths or not loaded.named or name in loaded.named
    ]
    schema = pa.schema({"layer": pa.string(), "units": pa.int64(), "source": pa.string()})
    return Result._of(pa.Table.from_pylist(rows, schema))
