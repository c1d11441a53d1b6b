"""Surprisal under one ablation after another, with one loading of the model and nothing stored."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from actstore.common.aliases import Advance
from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.common.progress import progress_bar
from actstore.ingest.capture.alignment import NO_LINKS, Aligned
from actstore.ingest.capture.capture import Capture
from actstore.ingest.capture.chosen import between
from actstore.ingest.capture.edits.edit import Edit
from actstore.ingest.capture.edits.plan import EditPlan
from actstore.ingest.capture.jobs import Cutter, Done, Job, Runner
from actstore.ingest.growth.recipes import Recipe
from actstore.ingest.growth.sources import stored_in
from actstore.ingest.models.options import EDITS, FROM_OUTPUT, TEXT_OPTIONS, Options, Select
from actstore.store.reader import Store
from actstore.store.tokens.numbering import refuse_cut_sentences
from actstore.store.write.segments import Plan

Ablation = Mapping[str, Sequence[int]]  # units, by stored layer

# By default, these options are those with which the first of the layers was captured.
INHERITED = ("context", "window", "bos", "eos", *TEXT_OPTIONS, "compute_dtype", "revision")
STORING = ("layers", "prefix", "per", "prediction", "attention", "lens", *EDITS)


class Trials(Capture):
    """Runs the model that made some stored `layers`, on the sentences that have certain tokens."""

    def __init__(
        self,
        store: Store,
        source: Any,
        layers: Sequence[str],
        given: Mapping[str, Any],
        select: Select,
        progress: bool,
    ) -> None:
        if strays := [name for name in STORING if name in given]:
            raise ActstoreError(f"`{strays[0]}` is for a capture. Leave it out of an ablation.")
        made = store.layers[layers[0]].spec.provenance
        origin = store.layers.get(made.get("derived_from", [""])[0], store.layers[layers[0]])
        earlier = Recipe(origin.spec.provenance).options()
        options = {name: getattr(earlier, name) for name in (*INHERITED, "untrained", "seed")}
        options |= {"layers": [], "ablate": {name: [0] for name in layers}}
        options |= {"surprisal": not any(map(given.get, FROM_OUTPUT))}
        options |= {name: value for name, value in given.items() if value is not None}
        stored = stored_in(store, options.pop("sae", None))
        super().__init__(source, Options.of(options), select, progress, stored)
        if len(self._outputs) != 1 or len(self._outputs[0].columns) != 1:
            raise ActstoreError("An ablation compares one kind of surprisal. Ask for only one.")
        for name in layers:
            self._places.check_origin(store.layers[name])
        refuse_cut_sentences(store, "Surprisal")
        self._store = store

    def surprisals(self, tokens: Array, ablations: Sequence[Ablation]) -> Iterator[Array]:
        """For each ablation, which may be empty, the surprisal of these ascending tokens."""
        plans = [self._plan_of(ablation) for ablation in ablations]
        plan = Plan(Path(), Path(), self._store.manifest.rows, self.plan(self._store))
        jobs = [*self._jobs(plan, tokens)]
        rows = sum(len(plan.capture.span(job.number, plan.rows)) for job in jobs)
        with progress_bar("Ablating", rows * len(plans), self._progress) as advance:
            for edits in plans:
                yield self._scored(plan, jobs, edits, tokens, advance)

    def _plan_of(self, ablation: Ablation) -> Sequence[Edit]:
        if not ablation:
            return ()
        return EditPlan(self._places, dataclasses.replace(self._options, ablate=ablation)).edits

    def _jobs(self, plan: Plan, tokens: Array) -> Iterator[Job]:
        """Those with any of the tokens. Other windows lose their links, and so are not run."""
        reading, is_wanted = self._reading(self._store), np.zeros(plan.rows, bool)
        is_wanted[tokens] = True

        def kept(sentence: Aligned) -> Aligned:
            scored = sentence.surprisals
            is_needed = is_wanted[scored.rows].any()
            return sentence._replace(values=NO_LINKS, surprisals=scored if is_needed else NO_LINKS)

        sentences = reading.aligned(reading.sentences())
        windows = self._windows(reading).of((kept(one), continues) for one, continues in sentences)
        for job in Cutter().jobs(windows, plan.capture.first_tokens(plan.rows), plan.rows):
            if len(between(tokens, plan.capture.span(job.number, plan.rows))):
                yield job

    def _scored(
        self, plan: Plan, jobs: list[Job], edits: Sequence[Edit], tokens: Array, advance: Advance
    ) -> Array:
        found, (name,) = np.full(len(tokens), np.nan), self._outputs[0].columns.values()

        def accept(done: Done) -> None:
            assert done.drafts.columns is not None
            span = plan.capture.span(done.drafts.number, plan.rows)
            here = slice(*tokens.searchsorted([span.start, span.stop]))
            found[here] = np.asarray(done.drafts.columns[name])[tokens[here] - span.start]

        runner = Runner(
            plan, self._survey.feeding, self._outputs, self._options.batch_tokens, edits
        )
        self._run(runner, iter(jobs), accept, advance)
        return -found if self._options.masking() else found  # which gives log probabilities
