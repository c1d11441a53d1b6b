"""The kinds of output, and those of them that a capture's options ask for."""

from collections import Counter

from actstore.common.errors import ActstoreError
from actstore.ingest.capture.outputs.attention import Attention
from actstore.ingest.capture.outputs.corrected import CorrectedSurprisal
from actstore.ingest.capture.outputs.features import Features
from actstore.ingest.capture.outputs.layers import Layers
from actstore.ingest.capture.outputs.lens import Lens
from actstore.ingest.capture.outputs.masked import PseudoLikelihood
from actstore.ingest.capture.outputs.output import Output
from actstore.ingest.capture.outputs.scores import Prediction, Surprisal
from actstore.ingest.models.model import Model
from actstore.ingest.models.options import Options
from actstore.ingest.models.survey import Survey

KINDS: list[type[Output]] = [Layers, Features, Attention, Lens]
KINDS += [Surprisal, CorrectedSurprisal, PseudoLikelihood, Prediction]


def outputs_for(model: Model, survey: Survey, options: Options) -> list[Output]:
    outputs = [output for kind in KINDS if (output := kind(model, survey, options)).sites]
    names = Counter(name for each in outputs for name in (*each.layers, *each.columns.values()))
    if twice := [name for name, count in names.items() if count > 1]:
        raise ActstoreError(
            f"{twice[0]!r} names both a layer and something else that is captured. Rename one."
        )
    return outputs
