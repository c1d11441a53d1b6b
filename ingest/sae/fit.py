"""How well an SAE fits what it is given. A wrong layer or convention shows only in this."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from actstore.common.arrays import Array
from actstore.common.errors import warn
from actstore.common.progress import say
from actstore.ingest.sae.sae import SAE, Active

LEAST_EXPLAINED = 0.5
ACTIVE_RATIO = 3  # to the published number, either way
_TOKENS, _ACTIVE, _LATE, _ERROR, _SQUARES, _SUMS = range(6)


@dataclass
class Fit:
    """Sums over tokens, in one array, so that those of segments can be stored and added up."""

    sums: Array

    @classmethod
    def empty(cls, sae: SAE) -> "Fit":
        return cls(np.zeros(_SUMS + sae.d_out))

    def add(
        self, sae: SAE, x: Tensor, active: Active, target: Tensor | None, positions: Tensor
    ) -> None:
        """Count the rows of `x`, but for those at position 0, whose values may be huge."""
        counted, sums = (positions > 0).to(x.device), self.sums
        sums[_TOKENS] += int(counted.sum())
        sums[_ACTIVE] += int(counted[active.rows].sum())
        sums[_LATE] += int((positions >= (sae.config.context or np.inf)).sum())
        if target is not None:
            output = sae.reconstruct(active, x)[counted].cpu()
            wanted = sae.centered(target.to(x.device)[counted]).cpu()
            sums[_ERROR] += float((output - wanted).double().square().sum())
            wanted = wanted.double()
            sums[_SQUARES] += float(wanted.square().sum())
            sums[_SUMS:] += wanted.sum(dim=0).numpy()

    def measures(self) -> dict[str, Any]:
        """For the provenance. What could not be measured is None."""
        tokens, sums = int(self.sums[_TOKENS]), self.sums
        variance = sums[_SQUARES] - np.square(sums[_SUMS:]).sum() / max(tokens, 1)
        is_known = variance > 1e-12 * sums[_SQUARES] and np.isfinite(sums[_ERROR])
        return {
            "measured_tokens": tokens,
            "active_features": float(sums[_ACTIVE] / tokens) if tokens else None,
            "variance_explained": float(1 - sums[_ERROR] / variance) if is_known else None,
        }

    def report(self, name: str, sae: SAE, show: bool) -> None:
        """Print the measures of the layer `name`, and warn of what is implausible."""
        _, active, explained = self.measures().values()
        if active is None:
            return
        variance = "variance explained was not measured"
        variance = variance if explained is None else f"{explained:.1%} of the variance explained"
        say(f"{name}: {active:,.1f} of {sae.d_sae:,} features active per token; {variance}.", show)
        if faults := _implausible(sae, active, explained):
            model = f"the model ({sae.config.model})" if sae.config.model else "the model"
            warn(
                f"The features in {name} are probably wrong: {' and '.join(faults)}. Check that "
                f"{model} and the layer ({sae.config.hook or 'not stated'}) are those that the SAE "
                "was trained on, and whether it needs --sae-hook, --sae-center or --sae-scale "
                f"(options of load_sae in Python). Then drop {name} and make it again."
            )
        if late := int(self.sums[_LATE]):
            warn(
                f"The SAE of {name} was trained on contexts of {sae.config.context:,} pieces, and "
                f"{late:,} tokens lie further into their text, where its features degrade. "
                f"Capture with --window {sae.config.context}."
            )


def _implausible(sae: SAE, active: float, explained: float | None) -> list[str]:
    published, faults = sae.config.published_active, []
    if published:
        if not 1 / ACTIVE_RATIO <= active / published <= ACTIVE_RATIO:
            faults.append(f"{active:,.1f} are active per token, where {published} are published")
    elif active < 0.5 or (sae.config.k is None and active > sae.d_in / 2):
        faults.append(f"{active:,.1f} are active per token, where some dozens are usual")
    if explained is not None and explained < LEAST_EXPLAINED:
        faults.append(f"they explain {explained:.0%} of the variance, where 60% to 95% is usual")
    return faults


def check_start_token(name: str, sae: SAE, has_start: bool, option: str = "--bos") -> None:
    """Warn if the SAE was trained with a start token and the text has none, or the reverse."""
    if sae.config.bos is True and not has_start:
        warn(
            f"The SAE of {name} was trained on texts that begin with a start token, and these are "
            f"read without one, which changes its features. Capture with {option}."
        )
    if sae.config.bos is False and has_start:
        warn(
            f"The SAE of {name} was trained on texts without a start token, and these are read "
            "with one, which may change its features. Leave --bos out, if you gave it."
        )
