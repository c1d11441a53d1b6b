"""Any torch module that takes token ids. Its layers go by their dotted paths."""

from typing import Any

from torch import nn

from actstore.ingest.models.model import Model
from actstore.ingest.models.options import Options
from actstore.ingest.models.tokenisers import make_tokeniser


def load(source: Any, options: Options) -> Model:
    tables = [m for m in source.modules() if isinstance(m, nn.Embedding)]
    ids = range(1, min(tables[0].num_embeddings, 1000)) if tables else range(2)
    tokeniser = make_tokeniser(options.tokenizer, options)
    return Model(
        name=type(source).__name__,
        module=source,
        tokeniser=tokeniser,
        vocabularies=[table.num_embeddings for table in tables],
        sample_ids=[id for id in ids if not tables or id != tables[0].padding_idx] or [0],
        max_length=tokeniser.max_length if options.window is None else None,
    )
