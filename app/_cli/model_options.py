"""The options of the commands that load and run a model."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import click

from actstore._cli.options import dtype, pairs, together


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


batch_tokens = click.option(
    "--batch-tokens",
    type=int,
    help="The most pieces (subword tokens) in a batch.  "
    "[default: 1,024 on a CPU and 16,384 on a GPU, or fewer for a very wide layer]",
)
ablation_options = together(
    click.option(
        "--ablate-to",
        default="zero",
        help="What ablated units are set to: `zero`, or their `mean` in the stored layer.",
    ),
    click.option(
        "--edit-where",
        metavar="SQL",
        help="Edit the model only at the tokens that match this condition.",
    ),
)

loading_options = together(
    click.option("--revision", help="A branch, tag or commit of a model on the Hub."),
    click.option(
        "--tokenizer",
        metavar="NAME",
        help="The name or folder of a tokenizer, for a model that has none.",
    ),
    click.option(
        "--trust-remote-code", is_flag=True, help="Allow code that comes with the model to run."
    ),
    click.option(
        "--allow-pickle",
        is_flag=True,
        help="Allow pickled weights, which can run code when they are loaded.",
    ),
    click.option(
        "--device",
        help="Where the model runs, such as `cpu`, `cuda:1` or `mps`.  "
        "[default: cuda if there is a GPU, or else cpu]",
    ),
    click.option(
        "--compute-dtype",
        metavar="TYPE",
        help="The type that the model computes in: `float32`, `bfloat16`, `float16` or `float64`. "
        " [default: float32]",
    ),
)

capture_options = together(
    click.option(
        "--layers",
        metavar="A,B",
        help="The [layers](models.md) to store: names, dotted module paths or globs, or `''` for "
        "none. `actstore layers` lists what a model offers.",
    ),
    click.option(
        "--prefix",
        default="",
        show_default=False,
        help="A prefix for the new layers and columns. With `a`, `block0` is stored as `a_block0`.",
    ),
    dtype,
    click.option(
        "--pool",
        help="How [a word's pieces](models.md#alignment) (its subword tokens) become one vector: "
        "`last`, `first` or `mean`. In `ingest`, `none` gives each piece its own row.  "
        "[default: last]",
    ),
    click.option(
        "--per",
        metavar="sentence",
        help="Store [one vector for each sentence](models.md#some-tokens-or-whole-sentences). "
        "`--pool` then takes the `last`, `first`, `mean` or `max` of its pieces, or [in a "
        "chat](chats.md#one-vector-for-each-conversation-or-message) its `header_end`, `turn_end` "
        "or `prompt_end`.",
    ),
    click.option(
        "--surprisal",
        is_flag=True,
        help="Add a column with each token's [surprisal](surprisal.md), in nats.",
    ),
    click.option(
        "--surprisal-corrected",
        is_flag=True,
        help="Add a column of surprisal with [the word-boundary "
        "correction](surprisal.md#the-word-boundary-correction).",
    ),
    click.option(
        "--pll",
        is_flag=True,
        help="Add a column with a masked model's "
        "[pseudo-log-likelihood](surprisal.md#masked-models), and store no layers.",
    ),
    click.option(
        "--pll-word-l2r",
        is_flag=True,
        help="Add a column of pseudo-log-likelihood for which the rest of each word is masked "
        "too, and store no layers.",
    ),
    click.option(
        "--lens",
        is_flag=True,
        help="Store [the logit lens](surprisal.md#the-logit-lens): the surprisal as read from "
        "each block. Other layers are then stored only if `--layers` names them.",
    ),
    click.option(
        "--prediction",
        is_flag=True,
        help="Add a column with the model's likeliest guess after each token.",
    ),
    click.option(
        "--context",
        default="sentence",
        help="What the model [reads as one text](models.md#context): each `sentence` or each "
        "`document`.",
    ),
    click.option(
        "--window",
        type=int,
        help="The most pieces that the model reads at once.  [default: the model's limit]",
    ),
    click.option(
        "--bos",
        is_flag=True,
        help="Read the tokenizer's start token first, if it adds none itself.",
    ),
    click.option(
        "--bos-id",
        type=int,
        metavar="ID",
        help="Read the token with this id first. Use it for a tokenizer that names no start "
        "token, such as Qwen's.",
    ),
    _bos_id_as_bos,
    click.option(
        "--eos", is_flag=True, help="Read the tokenizer's end token last, if it adds none itself."
    ),
    click.option(
        "--special-tokens",
        is_flag=True,
        help="Read special tokens that the text spells out as those tokens, as [a rendered "
        "chat](chats.md#chats-that-are-already-rendered) needs.",
    ),
    click.option(
        "--normalise-spaces",
        is_flag=True,
        help="Read each run of [spaces](models.md#white-space), including tabs and no-break "
        "spaces, as one plain space.",
    ),
    click.option(
        "--chat-template",
        metavar="FILE",
        help="Read [conversations](chats.md) through this template. With `none`, each message is "
        "read as plain text.  [default: the tokenizer's]",
    ),
    click.option(
        "--generation-prompt",
        is_flag=True,
        help="Also read the header of an answer, after a conversation that does not end with an "
        "answer.",
    ),
    click.option(
        "--sae",
        multiple=True,
        metavar="NAME=PATH",
        help="Store [an SAE's features](features.md) as the sparse layer NAME. Repeat it for "
        "several SAEs. Other layers are then stored only if `--layers` names them.",
    ),
    click.option(
        "--sae-hook",
        multiple=True,
        metavar="NAME=LAYER",
        help="The layer that the SAE NAME reads, if [its files do not "
        "say](features.md#what-the-files-do-not-say).",
    ),
    click.option(
        "--sae-center",
        multiple=True,
        metavar="NAME[=no]",
        help="Subtract each vector's own mean before the SAE NAME reads it. `NAME=no` switches "
        "this off.",
    ),
    click.option(
        "--sae-scale",
        multiple=True,
        metavar="NAME=X",
        help="Multiply the input of the SAE NAME by the factor X.",
    ),
    _gather_saes,
    click.option(
        "--top-tokens",
        default=10,
        help="How many of the [tokens that each feature promotes](features.md#promoted-tokens) "
        "and suppresses to keep, or 0 for none.",
    ),
    click.option(
        "--attention",
        metavar="A,B",
        help="Store the [attention](attention.md) of these blocks, such as `block*`. Other layers "
        "are then stored only if `--layers` names them.",
    ),
    click.option(
        "--attention-top-k",
        type=int,
        metavar="K",
        help="[Keep only](attention.md#storing-less) the K heaviest weights for each token and "
        "head.",
    ),
    click.option(
        "--attention-threshold",
        type=float,
        metavar="X",
        help="Keep only the attention weights of X or more.",
    ),
    click.option(
        "--ablate",
        multiple=True,
        metavar="LAYER:A,B",
        help="[Switch off these units](edits.md) while the model runs. LAYER alone means the "
        "whole layer. Repeat it for several layers.",
    ),
    click.option(
        "--steer",
        multiple=True,
        metavar="LAYER=FILE",
        help="Add the vector in FILE to a layer, or with `LAYER:UNIT=X` add amounts to single "
        "units. Repeat it for several layers.",
    ),
    click.option("--steer-by", default=1.0, help="A factor for what `--steer` adds."),
    click.option(
        "--patch",
        multiple=True,
        metavar="LAYER=STORED",
        help="Replace a layer's values with those of the stored layer STORED, or with "
        "`LAYER:A,B=STORED` only some units. Repeat it for several layers.",
    ),
    click.option(
        "--patch-from",
        metavar="SQL",
        help="An expression for the `token_id` whose stored values a token is patched with.  "
        "[default: its own]",
    ),
    _gather_edits,
    ablation_options,
    click.option(
        "--untrained", is_flag=True, help="Replace the weights with new random ones, as a baseline."
    ),
    click.option("--seed", default=0, help="The seed of the random weights of `--untrained`."),
    batch_tokens,
    loading_options,
)
