"""Running a model over a store's sentences, and storing what it computes."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from importlib.metadata import version
from typing import Any

from torch import nn

from actstore.common.aliases import Advance
from actstore.common.background import Background
from actstore.common.cluster import current_client
from actstore.common.errors import ActstoreError, warn
from actstore.common.progress import progress_bar, say
from actstore.ingest.capture import resume
from actstore.ingest.capture.cluster import on_cluster
from actstore.ingest.capture.edits.places import Places, Stored
from actstore.ingest.capture.edits.plan import EditPlan
from actstore.ingest.capture.edits.tokens import EditedTokens
from actstore.ingest.capture.jobs import Cutter, Done, Job, Runner, total_sums
from actstore.ingest.capture.outputs.kinds import outputs_for
from actstore.ingest.capture.pieces import by_piece, by_word
from actstore.ingest.capture.reading import Reading, check_view, window_size
from actstore.ingest.capture.summary import TextWarnings
from actstore.ingest.capture.windows import Windows
from actstore.ingest.corpus.tables.block import Block
from actstore.ingest.models.load import load
from actstore.ingest.models.options import ALIGNMENT_COLUMNS, Options, Select
from actstore.ingest.models.survey import survey
from actstore.ingest.models.tokenisers import TextTokeniser
from actstore.store.format.manifest import LayerSpec, Unfinished, as_json
from actstore.store.reader import Store
from actstore.store.tokens.numbering import filters, refuse_cut_sentences
from actstore.store.write.extension import announce_layers, check_free
from actstore.store.write.indexes import index_changes
from actstore.store.write.ledger import Ledger, capturing, ledger_of
from actstore.store.write.segments import for_tokens, plan_capture

# Weights times rows in a segment, which keeps that of a large model to minutes on a CPU.
SEGMENT_WORK = 5 * 10**13
NO_LAYER = "No layer was named. Name some, or leave --layers out."


class Capture:
    """A model and what to keep of it. Making one loads the model and checks the options."""

    def __init__(
        self,
        source: Any,
        options: Options,
        select: Select,
        progress: bool,
        stored: Stored | None = None,
    ) -> None:
        self._source, self._options, self._progress = source, options, progress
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
        self._outputs = outputs_for(model, self._survey, options)
        self._places = Places(model, self._survey, options, stored or Stored())
        self._edit_plan = EditPlan(self._places, options)
        window_size(model, model.tokeniser, options.window)
        self.layers = [name for output in self._outputs for name in output.layers]
        self.scores = any(output.scores for output in self._outputs)
        self._last_reading: Reading | None = None
        if options.token_options() and not self.layers:
            raise ActstoreError("Only layers can hold some tokens or sentences. Name a layer.")
        self.is_empty = not self._outputs  # then it only cuts a new store's rows into pieces
        if self.is_empty and options.pool != "none":
            raise ActstoreError(NO_LAYER)

    def rows_of(self, blocks: Iterator[Block], view: str) -> Iterator[Block]:
        """The rows that a new store needs for this capture."""
        if self._options.pool != "none":
            return by_word(blocks, self.model.tokeniser, self._options)
        if view != "words" or self.model.view is not None:
            raise ActstoreError(
                "--pool none is for a tokenizer that cuts words into pieces. Here each row is "
                "one symbol already, so leave it out."
            )
        return self.pieces_of(blocks)

    def pieces_of(self, blocks: Iterator[Block]) -> Iterator[Block]:
        return by_piece(blocks, self.model.tokeniser, self._options)

    def check_view(self, view: str) -> None:
        check_view(self.model, view)

    def plan(self, store: Store) -> Unfinished:
        """The layers, columns and segments that this capture would add to the store."""
        reading, outputs = self._reading(store), self._outputs
        own = {role: name for output in outputs for role, name in output.columns.items()}
        described, is_new = reading.alignment_columns([*self.layers, *own.values()][0])
        columns = (dict(zip(ALIGNMENT_COLUMNS, described, strict=True)) if is_new else {}) | own
        provenance = as_json(
            {
                **self.model.provenance,
                "sample": self._survey.sample,
                **reading.provenance(),
                **self._edited.provenance,
                "alignment_columns": described,
                "torch": version("torch"),
            }
        )
        for output in outputs:
            output.expect(reading)
        planned = [output.plan(self._options.dtype, provenance) for output in outputs]
        layers = {name: spec for specs in planned for name, spec in specs.items()}
        weights = sum(weight.numel() for weight in self.model.module.parameters())
        weights += sum(output.weights for output in outputs)
        capture = plan_capture(store, layers, columns, provenance, SEGMENT_WORK // max(weights, 1))
        held = reading.held
        return capture if held is None else for_tokens(capture, held, store.manifest.rows)

    def into(self, store: Store) -> None:
        """Capture into the store: begin, resume an earlier run, or find that all is done."""
        if self.is_empty:
            raise ActstoreError(NO_LAYER)
        with capturing(store) as store:
            if self.is_in(store):
                say(f"{store.root} already holds this capture.", self._progress)
                return
            if self.scores:
                refuse_cut_sentences(store, "Surprisal")
            capture, begun = self.plan(store), store.manifest.capture
            if begun is None:
                check_free(store, [*capture.layers], [*capture.columns.values()])
                self._reading(store).check()
            else:
                resume.check_resumable(store.root, begun, capture, self._survey.tolerance)
            with ledger_of(store, begun or capture) as ledger:
                self._capture(self._reading(store), begun or capture, ledger)
                # This downloads the layers, which is too much if it took a cluster to send them.
                if ledger.plan.target and self._client is None:
                    index_changes(ledger.plan.target, store.manifest)

    def is_in(self, store: Store) -> bool:
        """Whether the store holds all of this capture, as it would be made now."""
        inputs = resume.finished_inputs(store.manifest, self.plan(store), self._survey.tolerance)
        return inputs is not None and inputs == {self.checksum(store, 0, self.scores)}

    def checksum(self, store: Store, start: int = 0, scores: bool = False) -> int:
        """That of what the model would read, continued from `start`. It `scores` for surprisal."""
        reading = self._reading(store)
        cutter, windows = Cutter(scores, reading.held, start), self._windows(reading)
        for window in windows.of(reading.aligned(reading.sentences())):
            cutter.count(window)
        return cutter.checksum

    def differences(
        self, store: Store, provenance: Mapping[str, Any], layers: Mapping[str, LayerSpec]
    ) -> list[str]:
        """How this capture differs from the one that made these layers, with this provenance."""
        asked = self.plan(store)
        found = resume.differences(provenance, asked.provenance, self._survey.tolerance)
        return found + resume.layer_differences(layers, asked.layers)

    def _reading(self, store: Store) -> Reading:
        if self._last_reading is None or self._last_reading.store is not store:
            given = self._options, self._select
            self._edited = EditedTokens(store, self._edit_plan, *given)
            self._last_reading = Reading(store, self.model, *given, self._edited.links)
        return self._last_reading

    def _windows(self, reading: Reading) -> Windows:
        return Windows(reading.window, self._survey.causal)

    def _capture(self, reading: Reading, capture: Unfinished, ledger: Ledger) -> None:
        store, options, show = reading.store, self._options, self._progress
        if options.context == "document" and filters(store) and not reading.is_chat:
            warn(
                "The store has only the sentences that fit --where. The model reads those of a "
                "document as one text, as if there were no gaps."
            )
        for output in self._outputs:
            output.check(reading.tokeniser)
        rows, cutter = store.manifest.rows, Cutter(self.scores, reading.held)
        windows, summary = self._windows(reading), cutter.summary
        text_warnings = TextWarnings(reading.tokeniser)
        aligned = reading.aligned(text_warnings.watch(reading.sentences()))
        jobs = cutter.jobs(windows.of(aligned), capture.first_tokens(rows), rows)
        done = ledger.capture.done(rows)
        announce_layers(store, capture.layers, show, done)
        jobs = resume.remaining(store.root, capture, ledger.done, jobs)

        def accept(result: Done) -> None:
            ledger.add(result.drafts, result.input_crc32c, result.note)
            summary.add_peaks(result.peaks)

        feeding, edits = self._survey.feeding, self._edit_plan.edits
        runner = Runner(ledger.plan, feeding, self._outputs, options.batch_tokens, edits)
        try:
            ledger.begin()
            with progress_bar("Capturing", rows, show) as advance:
                advance(done)
                self._run(runner, jobs, accept, advance)
            ledger.save()
            sums = total_sums(ledger.notes())
            finished = [each.finish(self.model, self._survey, sums, show) for each in self._outputs]
        except BaseException:
            with suppress(OSError, ActstoreError):  # the disk or the bucket may refuse even this
                ledger.save()
            if done := ledger.capture.done(rows):
                say(f"Stopped at {done / rows:.0%}. The same command goes on.", show)
            raise
        units = {name: table for each in finished for name, table in each.units.items()}
        measured = {name: known for each in finished for name, known in each.provenance.items()}
        ledger.finish(cutter.checksum, units, measured, reading.held)
        if self.model.view is None:
            described = capture.provenance["alignment_columns"]
            pool = "none" if reading.has_pieces else None if options.per else reading.pool
            say(summary.text(pool, described, windows.cuts), show)
        text_warnings.warn()
        summary.warn(self.model.name, reading.tokeniser, options.per is not None)
        for output in self._outputs:
            output.report(sums, show)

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
        plan = runner.plan
        with closing(
            on_cluster(self._client, runner, self._source, self._options, jobs)
        ) as results:
            for result in results:
                accept(result)
                advance(len(plan.capture.span(result.drafts.number, plan.rows)))
