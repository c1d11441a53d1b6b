"""Looking at a model before capturing it."""

from typing import Any

import pyarrow as pa

from actstore._results.result import Result
from actstore.ingest.capture.layer_choice import offered
from actstore.ingest.models.load import load
from actstore.ingest.models.options import Options
from actstore.ingest.models.survey import survey


def list_layers(model: Any, *, paths: bool = False, **options: Any) -> Result:
    """What `Dataset.capture` can take from a model: the columns layer, units and source.

    Without `paths`, dotted module paths are left out where the model has named layers. Other
    options are those of `capture`.
    """
    if hasattr(model, "named_modules"):  # it will read no text
        options = {"tokenizer": list, **options}
    loaded = load(model, Options.of(options))
    rows = [
        {"layer": name, "units": site.units, "source": str(site.tap)}
        for name, site in offered(loaded, survey(loaded)).items()
        if paths or not loaded.named or name in loaded.named
    ]
    schema = pa.schema({"layer": pa.string(), "units": pa.int64(), "source": pa.string()})
    return Result._of(pa.Table.from_pylist(rows, schema))
