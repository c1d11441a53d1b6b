"""Small made-up corpora, for --quick."""

import random

RULES = {
    "S": ["NP VP", "NP VP", "NP VP PP"],
    "NP": ["DT NN", "PRP$ NN", "PRP", "NNS", "DT NN PP", "DT JJ NN"],
    "VP": ["VBD", "VBD NP", "MD VP", "VBD SBAR"],
    "PP": ["IN NP"],
    "SBAR": ["WDT S"],
}
# For each tag, its counterpart in SUSANNE and some words.
TAGS = {
    "DT": ("AT", "a an the that"),
    "PRP$": ("APPGf", "her his my"),
    "PRP": ("PPHS1f", "she he"),
    "NN": ("NN1c", "cat owl idea road"),
    "NNS": ("NN2", "cats owls"),
    "JJ": ("JJ", "old odd"),
    "VBD": ("VVDv", "saw knew said left"),
    "MD": ("VMd", "could"),
    "IN": ("II", "on near"),
    "WDT": ("CST", "that"),
}


def _tree(label, rng, leaves, depth=0):
    if label in TAGS:
        leaves.append((rng.choice(TAGS[label][1].split()), label))
        return f"({label} {leaves[-1][0]})"
    rule = rng.choice(RULES[label]) if depth < 6 else RULES[label][0]
    return f"({label} {' '.join(_tree(part, rng, leaves, depth + 1) for part in rule.split())})"


def _form(rng, depth=0):
    if depth > 4 or (depth and rng.random() < 0.5):
        return rng.choice("xyz12")
    head = rng.choice(["lambda (x)", "if", "+", "cons"])
    return f"({head} {_form(rng, depth + 1)} {_form(rng, depth + 1)})"


def write(folder, sentences=400):
    """The paths of a treebank, some Lisp, and a vertical file with SUSANNE's tags."""
    rng, lines = random.Random(0), {"trees.mrg": [], "code.scm": [], "tags.vert": []}
    for _ in range(sentences):
        leaves = []
        lines["trees.mrg"].append(_tree("S", rng, leaves))
        lines["code.scm"].append(_form(rng))
        lines["tags.vert"] += [f"{word}\t-\t{TAGS[tag][0]}\t-" for word, tag in leaves]
        lines["tags.vert"] += [".\t-\tYF\t-", ""]
    folder.mkdir(parents=True, exist_ok=True)
    for name, texts in lines.items():
        (folder / name).write_text("\n".join(texts) + "\n")
    return [folder / name for name in lines]
