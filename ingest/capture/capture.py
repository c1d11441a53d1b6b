"""Running a model over a store's sentences, and storing what it computes."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from importlib.metadata import version
from typing import Any

from torch import nn

from actstore.common.aliases import Advance
from actstore.common.arrays import Array
from actstore.common.background import Background
from actstore.common.cluster import current_client
from actstore.common.errors import ActstoreError, warn
from actstore.common.progress import progress_bar, say
from actstore.ingest.capture import resume
from actstore.ingest.capture.alignment import Aligned, align, encoded
from actstore.ingest.capture.chosen import Chosen, choose_tokens
from actstore.ingest.capture.cluster import on_cluster
from actstore.ingest.capture.features import (
    TARGET,
    load_saes,
    sites_of,
    total_fits,
    writes_to_stream,
)
from actstore.ingest.capture.jobs import Cutter, Done, Job, Runner
from actstore.ingest.capture.layer_choice import choose
from actstore.ingest.capture.pieces import by_piece
from actstore.ingest.capture.summary import TextWarnings
from actstore.ingest.capture.windows import Windows
from actstore.ingest.corpus.sentence import MESSAGE_COLUMNS
from actstore.ingest.corpus.tables.block import Block
from actstore.ingest.corpus.tables.views import get_view
from actstore.ingest.models.chats import (
    CHAT_TEMPLATE,
    ChatTokeniser,
    has_generation_prompts,
    tokeniser_for,
)
from actstore.ingest.models.load import load
from actstore.ingest.models.options import ALIGNMENT_COLUMNS, TEXT_OPTIONS, Options, Select
from actstore.ingest.models.sentences import (
    Sentence,
    has_trailing_space,
    in_context,
    in_conversations,
    read_sentences,
)
from actstore.ingest.models.survey import OUTPUT, survey
from actstore.ingest.models.tokenisers import TextTokeniser
from actstore.ingest.sae.fit import check_start_token
from actstore.ingest.sae.top_tokens import top_tokens
from actstore.store.format.layout import plan_layer
from actstore.store.format.manifest import LayerSpec, Unfinished, as_json
from actstore.store.reader import Store
from actstore.store.tokens.numbering import filters, refuse_cut_sentences
from actstore.store.tokens.words import has_pieces
from actstore.store.write.extension import announce_layers, check_free
from actstore.store.write.ledger import Ledger, capturing, ledger_of
from actstore.store.write.segments import for_tokens, plan_capture

# Weights times rows in a segment, which keeps that of a large model to minutes on a CPU.
SEGMENT_WORK = 5 * 10**13
# In provenance, it marks a capture whose last words hold the white space that ends their text.
TRAILING_SPACE = "trailing_space"
NO_LAYER = "No layer was named. Name some, or leave --layers out."


class Capture:
    """A model and what to keep of it. Making one loads the model and checks the options."""

    def __init__(self, source: Any, options: Options, select: Select, progress: bool) -> None:
        self._recipe, self._options, self._progress = (source, options), options, progress
        self._select, self._client = select, current_client()
        # With a cluster the device is the workers', and the model here runs only a few trials.
        here = dataclasses.replace(options, device=None if isinstance(source, nn.Module) else "cpu")
        self.model = model = load(source, options if self._client is None else here)
        if (asked := [*options.text_options()]) and not isinstance(model.tokeniser, TextTokeniser):
            raise ActstoreError(
                f"--{asked[0].replace('_', '-')} is for a Hugging Face tokenizer, which reads "
                f"text. {model.name} is given words, so leave it out."
            )
        self._survey = survey(model)
        layers = [] if options.layers is None and options.sae else options.layers
        self.layers = choose(model, self._survey, layers, options.prefix)
        self._window = self._check_window()
        self._sites, self._saes = dict(self.layers), load_saes(options, model.device)
        for name, sae in self._saes.items():
            if name in self.layers:
                raise ActstoreError(f"{name!r} names both a layer and an SAE's. Rename one.")
            self._sites |= sites_of(model, self._survey, name, sae)
            self.layers[name] = self._sites[name]
        if options.token_options() and not self.layers:
            raise ActstoreError("Only layers can hold some tokens or sentences. Name a layer.")
        self._choice: tuple[Store, Chosen | None] | None = None
        self._described = {name: sae.describe() for name, sae in self._saes.items()}
        for name in options.from_output():
            is_able = model.predicts or (name == "prediction" and model.outputs is not None)
            if not (is_able and self._survey.causal and OUTPUT in self._survey.sites):
                raise ActstoreError(
                    f"{name.title()} needs a model that predicts each piece from those before it, "
                    f"and {model.name} does not. Leave --{name} out."
                )
            self._sites[OUTPUT] = self._survey.sites[OUTPUT]
        widths = model.vocabularies
        if options.surprisal and widths and (width := self._sites[OUTPUT].units) not in widths:
            raise ActstoreError(
                f"The first output of {model.name} has {width:,} units, which is not the size of "
                "its vocabulary. For surprisal, make forward= return the logits."
            )
        self.is_empty = not self._sites  # then it only cuts a new store's rows into pieces
        if self.is_empty and options.pool != "none":
            raise ActstoreError(NO_LAYER)
        self._plain_tokeniser = model.tokeniser

    def check_view(self, view: str) -> None:
        if self.model.view not in (None, view):
            raise ActstoreError(
                f"The model {self.model.name} reads the {self.model.view!r} view, not {view!r}. "
                f"Ingest the corpus with --view {self.model.view}, or train a model with --view "
                f"{view}."
            )

    def rows_of(self, blocks: Iterator[Block], view: str) -> Iterator[Block]:
        """The rows that a new store needs for this capture."""
        if self._options.pool != "none":
            return blocks
        if view != "words" or self.model.view is not None:
            raise ActstoreError(
                "--pool none is for a tokenizer that cuts words into pieces. Here each row is "
                "one symbol already, so leave it out."
            )
        return by_piece(blocks, self._plain_tokeniser, self._options)

    def into(self, store: Store) -> None:
        """Capture into the store: begin, resume an earlier run, or find that all is done."""
        if self.is_empty:
            raise ActstoreError(NO_LAYER)
        with capturing(store) as store:
            if self.is_in(store):
                say(f"{store.root} already holds this capture.", self._progress)
                return
            if self._options.surprisal:
                refuse_cut_sentences(store, "Surprisal")
            capture, begun = self.plan(store), store.manifest.capture
            if begun is None and self._is_chat:  # its faults must not stop a capture half way
                deque(self._aligned(store, self._sentences(store)), maxlen=0)
            if begun is None:
                check_free(store, [*capture.layers], [*capture.columns.values()])
            else:
                resume.check_resumable(store.root, begun, capture, self._survey.tolerance)
            with ledger_of(store, begun or capture) as ledger:
                self._capture(store, begun or capture, ledger)

    def is_in(self, store: Store) -> bool:
        """Whether the store holds all of this capture, as it would be made now."""
        inputs = resume.finished_inputs(store.manifest, self.plan(store), self._survey.tolerance)
        return inputs is not None and inputs == {self.checksum(store, 0, self._options.surprisal)}

    def checksum(self, store: Store, start: int = 0, scores: bool = False) -> int:
        """That of what the model would read, continued from `start`. It `scores` for surprisal."""
        self._choose_tokeniser(store)
        cutter = Cutter(scores, self._held(store), start)
        aligned = self._aligned(store, self._sentences(store))
        for window in Windows(self._window, self._survey.causal).of(aligned):
            cutter.count(window)
        return cutter.checksum

    def differences(
        self, store: Store, provenance: Mapping[str, Any], layers: Mapping[str, LayerSpec]
    ) -> list[str]:
        """How this capture differs from the one that made these layers, with this provenance."""
        asked = self.plan(store)
        found = resume.differences(provenance, asked.provenance, self._survey.tolerance)
        return found + resume.layer_differences(layers, asked.layers)

    def _capture(self, store: Store, capture: Unfinished, ledger: Ledger) -> None:
        if self._options.context == "document" and filters(store) and not self._is_chat:
            warn(
                "The store has only the sentences that fit --where. The model reads those of a "
                "document as one text, as if there were no gaps."
            )
        for name, sae in self._saes.items():
            tokeniser = self.model.tokeniser
            check_start_token(name, sae, bool(tokeniser.prefix), tokeniser.start_token_option())
        rows, cutter = store.manifest.rows, Cutter(self._options.surprisal, self._held(store))
        windows, summary = Windows(self._window, self._survey.causal), cutter.summary
        text_warnings = TextWarnings(self.model.tokeniser)
        aligned = self._aligned(store, text_warnings.watch(self._sentences(store)))
        jobs = cutter.jobs(windows.of(aligned), capture.first_tokens(rows), rows)
        done = ledger.capture.done(rows)
        announce_layers(store, capture.layers, self._progress, done)
        jobs = resume.remaining(store.root, capture, ledger.done, jobs)

        def accept(result: Done) -> None:
            ledger.add(result.drafts, result.input_crc32c, result.note)
            summary.add_peaks(result.peaks)

        runner = Runner(
            ledger.plan, self._survey.feeding, self._sites, self._options.batch_tokens, self._saes
        )
        try:
            ledger.begin()
            with progress_bar("Capturing", rows, self._progress) as advance:
                advance(done)
                self._run(runner, jobs, accept, advance)
            ledger.save()
            fits, units = total_fits(self._saes, ledger.notes()), self._top_tokens()
        except BaseException:
            with suppress(OSError, ActstoreError):  # the disk or the bucket may refuse even this
                ledger.save()
            if done := ledger.capture.done(rows):
                say(f"Stopped at {done / rows:.0%}. The same command goes on.", self._progress)
            raise
        measured = {n: {"sae": self._described[n] | fit.measures()} for n, fit in fits.items()}
        ledger.finish(cutter.checksum, units, measured, self._held(store))
        if self.model.view is None:
            pool, described = (capture.provenance[key] for key in ("pool", "alignment_columns"))
            pool = "none" if has_pieces(store) else pool
            say(summary.text(pool, described, windows.cuts), self._progress)
        text_warnings.warn()
        summary.warn(self.model.name, self.model.tokeniser, self._options.per is not None)
        for name, fit in fits.items():
            fit.report(name, self._saes[name], self._progress)

    def _top_tokens(self) -> dict[str, Any]:
        """For each SAE that writes to the residual stream, the tokens of its units."""
        tables, count = {}, self._options.top_tokens
        for name, sae in self._saes.items():
            site = self._sites.get(name + TARGET if sae.config.is_transcoder else name)
            if count and writes_to_stream(self.model, self._survey, sae, site):
                tables[name] = top_tokens(self.model, sae.W_dec, count, self._progress)
        return {name: table for name, table in tables.items() if table is not None}

    def _run(
        self,
        runner: Runner,
        jobs: Iterator[Job],
        accept: Callable[[Done], None],
        advance: Advance,
    ) -> None:
        if self._client is None:
            with Background() as background:
                for job in jobs:
                    runner.run(self.model, job, background, accept, advance)
                background.wait()
            return
        plan, results = runner.plan, on_cluster(self._client, runner, *self._recipe, jobs)
        with closing(results):
            for result in results:
                accept(result)
                advance(len(plan.capture.span(result.drafts.number, plan.rows)))

    @property
    def _is_chat(self) -> bool:
        return isinstance(self.model.tokeniser, ChatTokeniser)

    def _choose_tokeniser(self, store: Store) -> None:
        """Read the store through a chat template if it holds conversations."""
        if has_generation_prompts(store):
            self._options = dataclasses.replace(self._options, generation_prompt=True)
        columns = store.schema("sentences").names
        self.model.tokeniser = tokeniser_for(columns, self._plain_tokeniser, self._options)
        self._window = self._check_window()

    def plan(self, store: Store) -> Unfinished:
        self._choose_tokeniser(store)
        options, pool = self._options, self._pool(store)
        reading = self._reading(store)
        described, is_new = self._alignment_columns(store, reading)
        columns = dict(zip(ALIGNMENT_COLUMNS, described, strict=True)) if is_new else {}
        columns |= {name: options.prefix + name for name in options.from_output()}
        provenance = as_json(self._provenance(pool, described) | reading | options.token_options())
        layers = {}
        for name, site in self.layers.items():
            known = provenance | {"tap": str(site.tap)}
            if sae := self._saes.get(name):
                known |= {"sae": self._described[name]}
                layers[name] = plan_layer(name, sae.d_sae, options.dtype, known, sparse=True)
            else:
                layers[name] = plan_layer(name, site.units, options.dtype, known)
        weights = sum(weight.numel() for weight in self.model.module.parameters())
        weights += sum(sae.W_enc.numel() for sae in self._saes.values())
        capture = plan_capture(store, layers, columns, provenance, SEGMENT_WORK // max(weights, 1))
        held = self._held(store)
        return capture if held is None else for_tokens(capture, held, store.manifest.rows)

    def _chosen(self, store: Store) -> Chosen | None:
        """The tokens of `where` and `per`. They are chosen once, as the SQL may be random."""
        if self._choice is None or self._choice[0] is not store:
            self._choice = store, choose_tokens(store, self._options, self._select)
        return self._choice[1]

    def _held(self, store: Store) -> Array | None:
        return chosen.held if (chosen := self._chosen(store)) else None

    def _sentences(self, store: Store) -> Iterator[Sentence]:
        view = store.manifest.provenance.get("view", self.model.view or "words")
        self.check_view(view)
        sentences = read_sentences(store, get_view(view).symbol_column)
        if self._is_chat:
            table = store.batches("sentences", ["first_token", *MESSAGE_COLUMNS])
            return in_conversations(sentences, table)
        return in_context(sentences, self._options.context)

    def _aligned(
        self, store: Store, sentences: Iterator[Sentence]
    ) -> Iterator[tuple[Aligned, bool]]:
        tokeniser, chosen = self.model.tokeniser, self._chosen(store)
        pool = "mean" if self._options.per else self._pool(store)  # which links every piece
        aligned = (
            (align(sentence, pieces, pool, tokeniser), sentence.before is not None)
            for sentence, pieces in encoded(sentences, tokeniser)
        )
        return chosen.linked(aligned) if chosen else aligned

    def _pool(self, store: Store) -> str:
        by_piece, pool = has_pieces(store), self._options.pool
        if self._options.per:
            return pool or "last"
        if pool is not None and by_piece != (pool == "none"):
            raise ActstoreError(
                f"{store.root} has a row for each {'piece' if by_piece else 'word'}, which "
                f"--pool {pool} cannot fill. Ingest the corpus again, with the model and that pool."
            )
        return pool or ("none" if by_piece else "last")

    def _check_window(self) -> int | None:
        """How many pieces a window holds, besides special tokens."""
        model, asked = self.model, self._options.window
        length = asked or model.max_length
        specials = len(model.tokeniser.prefix) + len(model.tokeniser.suffix)
        if length is not None and not specials + 2 <= length <= (model.max_length or length):
            most = f" to {model.max_length:,}" if model.max_length else " on"
            raise ActstoreError(
                f"{model.name} cannot read windows of {length:,} pieces. Give a --window from "
                f"{specials + 2}{most}."
            )
        return None if length is None else length - specials

    def _reading(self, store: Store) -> dict[str, Any]:
        """What is unusual in how the text is read. Provenance holds only the keys that apply."""
        trails = isinstance(self.model.tokeniser, TextTokeniser) and has_trailing_space(store)
        reading: dict[str, Any] = {TRAILING_SPACE: True} if trails else {}
        if isinstance(self.model.tokeniser, ChatTokeniser):
            reading[CHAT_TEMPLATE] = self.model.tokeniser.template_sha256
        return self._options.text_options() | reading

    def _alignment_columns(self, store: Store, reading: dict[str, Any]) -> tuple[list[str], bool]:
        """The columns that describe this alignment, and whether they have to be written."""
        options, fingerprint = self._options, self.model.tokeniser.fingerprint
        if self.model.view is not None:
            return [], False
        if has_pieces(store):
            return list(ALIGNMENT_COLUMNS), False
        names = [options.prefix + name for name in ALIGNMENT_COLUMNS]
        wanted = {"tokenizer": fingerprint, "context": options.context} | reading
        keys = {*wanted, *TEXT_OPTIONS, TRAILING_SPACE, CHAT_TEMPLATE}
        for group in store.manifest.columns:
            is_alike = all(group.provenance.get(key) == wanted.get(key) for key in keys)
            if fingerprint and is_alike and {*names} <= {*group.names}:
                return names, False
        if {*map(str.lower, names)} & {*map(str.lower, store.schema("tokens").names)}:
            stem = [*self.layers, *(options.prefix + name for name in options.from_output())][0]
            names = [f"{stem}_{name}" for name in ALIGNMENT_COLUMNS]
        return names, True

    def _provenance(self, pool: str, described: list[str]) -> dict[str, Any]:
        model, options = self.model, self._options
        return {
            **model.provenance,
            "sample": self._survey.sample,
            "pool": pool,
            "context": options.context,
            "window": options.window or model.max_length,
            "special_ids": [model.tokeniser.prefix, model.tokeniser.suffix],
            "tokenizer": model.tokeniser.fingerprint,
            "alignment_columns": described,
            "torch": version("torch"),
        }
