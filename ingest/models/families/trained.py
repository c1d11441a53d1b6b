"""The recurrent networks that `actstore train` saves."""

from typing import Any

from torch import nn

from actstore.common.errors import ActstoreError
from actstore.common.files import local_path
from actstore.ingest.models import saved_model
from actstore.ingest.models.model import Feeding, Model
from actstore.ingest.models.options import Options
from actstore.ingest.models.tokenisers import WordTokeniser
from actstore.ingest.models.vocabulary import SPELLINGS, START, UNKNOWN


def load(source: Any, options: Options) -> Model | None:
    if isinstance(source, nn.Module):
        return None
    if not saved_model.is_saved(folder := local_path(source)):
        if (folder / saved_model.CHECKPOINT).is_file():
            raise ActstoreError(
                f"The training of {source} is unfinished. Run it again to finish it."
            )
        return None
    if options.tokenizer is not None:
        raise ActstoreError(f"The model {folder.name} has its own vocabulary. Give no tokenizer.")
    config, module, vocabulary = saved_model.load(folder)
    if options.untrained:
        module = config.network()
    tokeniser = WordTokeniser(vocabulary.ids, bos=START, eos=False)
    tokeniser.unknown = UNKNOWN
    training = {key: value for key, value in config.training.items() if key != "history"}
    return Model(
        name=folder.name,
        module=module,
        tokeniser=tokeniser,
        feedings=[Feeding(padded=True, batch_first=False)],
        sample_ids=range(len(vocabulary)),
        named=module.taps(),
        default_layers=list(module.taps()),
        predicts=config.classes is None,
        outputs=config.classes or [*SPELLINGS, *vocabulary.symbols],
        view=config.view,
        provenance={"cell": config.cell, "training": training},
    )
