"""How LSTM encodes syntax (Shibata, Uchiumi and Mochihashi 2020), on an open treebank.

    python examples/lstm_syntax.py --treebank masc/ --lisp /usr/share/slib

Run it again to resume. docs/lstm-syntax.md has the method and the results.
"""

from studies import generated, report, syntax, word_types

import actstore

# All held-out sentences would be too many rows, and probes need only some of the training ones.
SOME = "sentence_id % CASE split WHEN 'test' THEN 2 WHEN 'dev' THEN 4 ELSE 12 END = 0"
SHORT = "length <= 150"

# Chosen on the dev split. Without them, no unit counts brackets across words.
TRAINING = {"longest_memory": 10_000, "input_bias": -2, "dropout": 0.2}
FOR_WORDS = {"embedding_scale": 0.1, "learning_rate": 0.006}

# For each network: how it is trained, the layers and sentences that are stored, and its findings.
RUNS = {
    "Paren": (
        {"view": "paren", "units": 64, "steps": 1000},
        ("c,h,u", SOME),
        [syntax.precision, syntax.confusion, syntax.counter],
    ),
    "Paren, peephole-full": (
        {"view": "paren", "units": 64, "steps": 1000, "cell": "peephole-full"},
        ("c,h,u", SOME),
        [syntax.precision, syntax.confusion, syntax.counter],
    ),
    "Paren+W": (
        {"view": "paren+w", "units": 128, "steps": 5000, "vocabulary": 100},
        ("c,h,u", SOME),
        [syntax.precision, syntax.confusion, syntax.counter],
    ),
    "Lisp": (
        {"view": "paren+w", "units": 128, "steps": 5000, "vocabulary": 100, "where": SHORT},
        ("c,h,u", f"{SHORT} AND (split <> 'train' OR sentence_id % 3 = 0)"),
        [syntax.counter, syntax.lambda_depth],
    ),
    "Tag": (
        {"view": "tag", "units": 200, "steps": 2000},
        ("c", SOME),
        [syntax.precision, syntax.confusion, syntax.single_units, syntax.subspace],
    ),
    "Tag+W": (
        {"view": "tag+w", "units": 200, "steps": 3500, "vocabulary": 500},
        ("c", SOME),
        [syntax.precision, syntax.confusion, syntax.single_units, syntax.subspace],
    ),
    "Words": (
        {"view": "words", "units": 200, "steps": 2500, "vocabulary": 2000, **FOR_WORDS},
        ("f,u,c,h", "sentence_id % 2 = 0"),
        [
            syntax.precision,
            word_types.gates,
            syntax.c_against_u,
            word_types.neighbours,
            word_types.components,
            word_types.that,
        ],
    ),
}
QUICK_RUNS = ["Lisp", "Tag+W", "Words"]  # between them they have every kind of finding
QUICK = {"units": 8, "steps": 10}


def study(name, corpus, training, stored, stem, seed, quick):
    (layers, where), parts = stored, RUNS[name][2]
    training = training | QUICK if quick else training
    model = actstore.train(corpus, f"{stem}.model", seed=seed, skip_bad=True, **training)
    options = {"layers": layers, "prediction": True}
    ds = actstore.from_corpus(
        corpus,
        f"{stem}.acts",
        model=model,
        where=None if quick else where,
        skip_bad=True,
        **options,
    )
    ds.capture(model, untrained=True, seed=seed, prefix="untrained", **options)
    for part in parts:
        for claim, *values in part(ds, name, stem):
            yield f"{name}: {claim}", *values


if __name__ == "__main__":
    corpora = {
        "--treebank": {"nargs": "+", "help": "files or folders in Penn's format"},
        "--lisp": {"nargs": "+", "help": "files or folders of Lisp source"},
    }
    options = report.arguments(__doc__, "lstm-syntax", corpora)
    if options.quick:
        options.treebank, options.lisp, _ = generated.write(options.out / "generated")
    if not (options.treebank or options.lisp):
        raise SystemExit("Give --treebank, --lisp or --quick.")
    findings = []
    for seed in options.seeds:
        for name in QUICK_RUNS if options.quick else RUNS:
            stem = options.out / f"seed{seed}" / name.lower().replace(", ", "-")
            if corpus := options.lisp if name == "Lisp" else options.treebank:
                training, stored, _ = RUNS[name]
                given = name, corpus, TRAINING | training, stored, stem, seed, options.quick
                findings += report.once(stem.with_suffix(".json"), study, *given)
    report.summarise(findings, options.out / "results.md")
