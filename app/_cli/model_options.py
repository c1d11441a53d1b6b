"""The options of the commands that load and run a model."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import click

from actstore._cli.options import pairs, together


def _bos_id_as_bos(command: Callable[..., None]) -> Callable[..., None]:
    """Pass --bos-id on as `bos`, which in Python is a flag or an id."""

    @functools.wraps(command)
    def run(bos: bool, bos_id: int | None, **options: Any) -> None:
        command(bos=bos if bos_id is None else bos_id, **options)

    return run


def _gather_saes(command: Callable[..., None]) -> Callable[..., None]:
    """Pass --sae and its options on as `sae`: the arguments of `load_sae` for each layer."""

    @functools.wraps(command)
    def run(
        sae: Sequence[str],
        sae_hook: Sequence[str],
        sae_center: Sequence[str],
        sae_scale: Sequence[str],
        **options: Any,
    ) -> None:
        saes: dict[str, dict[str, Any]] = {n: {"path": path} for n, path in pairs(sae, "--sae")}
        if len(saes) < len(sae):
            raise click.UsageError("Give each --sae another name.")
        settings: list[tuple[str, str, Any]] = [
            (name, "hook", hook) for name, hook in pairs(sae_hook, "--sae-hook")
        ]
        for name, factor in pairs(sae_scale, "--sae-scale"):
            settings.append((name, "scale", click.FLOAT(factor)))
        for name, _, answer in (text.partition("=") for text in sae_center):
            settings.append((name, "center", click.BOOL(answer or "yes")))
        for name, key, value in settings:
            if name not in saes:
                raise click.UsageError(f"--sae-{key} names {name}, and no --sae {name}=PATH does.")
            saes[name][key] = value
        command(sae=saes or None, **options)

    return run


def _gather_edits(command: Callable[..., None]) -> Callable[..., None]:
    """Pass --ablate, --steer and --patch on as dicts by layer."""

    def some_units(text: str) -> tuple[str, list[int] | None]:
        layer, colon, numbers = text.partition(":")
        return layer, [click.INT(number) for number in numbers.split(",")] if colon else None

    def vector(text: str) -> tuple[str, Any]:
        if ":" not in text.partition("=")[0]:
            return pairs([text], "--steer")[0]
        layer, _, amounts = text.partition(":")
        parts = [part.partition("=") for part in amounts.split(",")]
        if not all(amount for _, _, amount in parts):
            raise click.UsageError(f"--steer {text} needs amounts, as in --steer {layer}:17=2.5.")
        return layer, {unit: click.FLOAT(amount) for unit, _, amount in parts}

    def source(text: str) -> tuple[str, Any]:
        ((place, stored),) = pairs([text], "--patch")
        layer, numbers = some_units(place)
        return layer, stored if numbers is None else {"layer": stored, "units": numbers}

    @functools.wraps(command)
    def run(**options: Any) -> None:
        for name, read in {"ablate": some_units, "steer": vector, "patch": source}.items():
            if len(edits := dict(map(read, options[name]))) < len(options[name]):
                raise click.UsageError(f"Name each layer in only one --{name}.")
            options[name] = edits or None
        command(**options)

    return run


ablation_options = together(
    click.option("--ablate-to", default="zero", help="zero, or the stored layer's mean."),
    click.option("--edit-where", metavar="SQL", help="Edit only the tokens that fit."),
)

loading_options = together(
    click.option("--revision", help="A branch, tag or commit on the Hub."),
    click.option("--tokenizer", metavar="NAME", help="If the model has none of its own."),
    click.option("--trust-remote-code", is_flag=True, help="Run code that comes with the model."),
    click.option("--allow-pickle", is_flag=True, help="Load weights that are not safetensors."),
    click.option("--device", help="Such as cpu, cuda:1 or mps.  [default: cuda if there is one]"),
    click.option("--compute-dtype", metavar="TYPE", help="Such as bfloat16.  [default: float32]"),
)

capture_options = together(
    click.option("--layers", metavar="A,B", help="Names, paths or globs; see `actstore layers`."),
    click.option("--prefix", default="", help="Name the layers PREFIX_block0 and so on."),
    click.option("--dtype", default="float32", help="float32, float16, bfloat16 or int8."),
    click.option("--pool", help="Of a word's pieces: last, first, mean or none.  [default: last]"),
    click.option(
        "--per",
        metavar="sentence",
        help="Store one vector each. --pool may then also be max, or in a chat header_end, "
        "turn_end or prompt_end.",
    ),
    click.option("--surprisal", is_flag=True, help="Also store each token's, in nats."),
    click.option("--surprisal-corrected", is_flag=True, help="With the end of the word counted."),
    click.option("--pll", is_flag=True, help="Store a masked model's pseudo-log-likelihood."),
    click.option("--pll-word-l2r", is_flag=True, help="Likewise, masking the rest of the word."),
    click.option("--lens", is_flag=True, help="Store the surprisal as read from each block."),
    click.option("--prediction", is_flag=True, help="Also store its guess after each token."),
    click.option("--context", default="sentence", help="What it reads: sentence or document."),
    click.option(
        "--window", type=int, help="The most pieces read at once.  [default: the model's]"
    ),
    click.option("--bos", is_flag=True, help="Read a start token, if the tokenizer adds none."),
    click.option("--bos-id", type=int, metavar="ID", help="Likewise, if it names no start token."),
    _bos_id_as_bos,
    click.option("--eos", is_flag=True, help="Read an end token, if the tokenizer adds none."),
    click.option("--special-tokens", is_flag=True, help="Read those in the text as such."),
    click.option("--normalise-spaces", is_flag=True, help="Read any run of spaces as one space."),
    click.option("--chat-template", metavar="FILE", help="Or none.  [default: the tokenizer's]"),
    click.option("--generation-prompt", is_flag=True, help="Read it after a chat's last question."),
    click.option("--sae", multiple=True, metavar="NAME=PATH", help="Store an SAE's features."),
    click.option("--sae-hook", multiple=True, metavar="NAME=LAYER", help="What that SAE reads."),
    click.option("--sae-center", multiple=True, metavar="NAME[=no]", help="Centre its input."),
    click.option("--sae-scale", multiple=True, metavar="NAME=X", help="Multiply its input."),
    _gather_saes,
    click.option("--top-tokens", default=10, help="To keep, that each feature promotes most."),
    click.option("--attention", metavar="A,B", help="Store the attention of these blocks."),
    click.option("--attention-top-k", type=int, metavar="K", help="Only each head's K heaviest."),
    click.option("--attention-threshold", type=float, metavar="X", help="Only weights from X up."),
    click.option("--ablate", multiple=True, metavar="LAYER:A,B", help="Switch these units off."),
    click.option("--steer", multiple=True, metavar="LAYER=FILE", help="Add it; or LAYER:UNIT=X."),
    click.option("--steer-by", default=1.0, help="Multiply what is added."),
    click.option("--patch", multiple=True, metavar="LAYER=STORED", help="Put its values in."),
    click.option("--patch-from", metavar="SQL", help="Those of this token_id."),
    _gather_edits,
    ablation_options,
    click.option("--untrained", is_flag=True, help="Draw new weights, for a baseline."),
    click.option("--seed", default=0, help="For those weights."),
    click.option("--batch-tokens", type=int, help="The most pieces in a batch."),
    loading_options,
)
