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
    """List [the layers](models.md) that you can capture from a model.

    Args:
        model: A name on the Hugging Face Hub, a folder or a torch module.
        paths: Also list every module by its dotted path, and [the layers inside each
            block](models.md#inside-a-block). By default these are left out if the model has named
            layers.
        **options: Options of [`capture`](#datasetcapture), such as `revision` or
            `trust_remote_code`.

    Returns:
        A [`Result`](#result) with the columns `layer`, its number of `units`, and its `source` in
        the model.

    Example:
        actstore.list_layers("distilbert/distilgpt2")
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
