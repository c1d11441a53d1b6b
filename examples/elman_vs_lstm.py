"""Elman networks against LSTMs, as judges of a regular grammar and of English tag sequences.

    python examples/elman_vs_lstm.py --susanne susanne.vert

Run it again to resume. docs/elman-lstm.md has the method and the results.
"""

from studies import english, generated, regular, report

if __name__ == "__main__":
    corpora = {"--susanne": {"help": "a vertical file: word, lemma, SUSANNE's tag, and one more"}}
    options = report.arguments(__doc__, "elman-vs-lstm", corpora)
    if options.quick:
        options.susanne = generated.write(options.out / "generated")[2]
    findings = []
    for seed in options.seeds:
        folder = options.out / f"seed{seed}"
        given = folder, seed, options.quick
        findings += report.once(folder / "regular.json", regular.study, *given)
        if options.susanne:
            findings += report.once(folder / "english.json", english.study, options.susanne, *given)
    report.summarise(findings, options.out / "results.md")
