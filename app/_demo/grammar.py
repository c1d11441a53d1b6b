"""A synthetic treebank from a small English-like grammar, with agreement and recursion."""

import random
from collections.abc import Iterator

_WORDS = {
    "noun": """artist baker banker bird boy builder captain cat clerk cook cousin critic dancer
        doctor dog driver editor farmer friend gardener girl goat guard guest horse hunter judge
        king lawyer lion mayor miner monk neighbour nurse owl painter parrot pilot player poet
        queen rabbit reader rider sailor scholar singer soldier student tailor teacher tiger
        tourist uncle visitor waiter writer""",
    "place": """barn beach bridge castle cellar field forest garden harbour hill house island
        kitchen lake market meadow office park river road school station tower village""",
    "name": "Ada Ben Clara David Elena Farid Greta Hugo Iris Jonas Keiko Luis Maya Noor Omar Priya",
    "adjective": """angry bold brave busy calm careful clever curious eager famous friendly gentle
        happy honest hungry kind lazy lonely loud modest nervous old patient polite proud quiet
        rich shy small strong tall tired wise young""",
    "adverb": """again badly calmly daily early eagerly gladly happily loudly often patiently
        politely proudly quickly quietly secretly slowly sometimes today twice""",
    "preposition": "behind beside in inside near outside",
    "modal": "can could may might must should will would",
    "intransitive": """arrive complain dance dream jump laugh listen rest shout sing sleep smile
        swim travel wait walk whistle work""",
    "transitive": """admire avoid blame call chase feed find follow greet hear help invite know
        like love meet praise protect see thank trust visit warn""",
    "control": "agree decide expect hope learn offer plan pretend promise refuse want",
    "report": "believe claim doubt fear insist notice remember say suspect think",
}
WORDS = {kind: words.split() for kind, words in _WORDS.items()}
_DETERMINERS = {False: ["the", "this", "that", "every"], True: ["the", "these", "those", "some"]}
_PRONOUNS = {False: ["she", "he"], True: ["they", "we"]}

MAX_DEPTH = 6


def generate(sentences: int, seed: int) -> Iterator[str]:
    """Trees in Penn Treebank brackets, one per line."""
    grammar = _Grammar(random.Random(seed))
    for _ in range(sentences):
        yield f"(ROOT (S {grammar.clause(0)} (. .)))\n"


class _Grammar:
    """Each method is a rule. `depth` is the number of verb phrases open around it."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng

    def clause(self, depth: int) -> str:
        plural = self._chance(0.5)
        if self._chance(0.2):
            subject = f"(NP (PRP {self._rng.choice(_PRONOUNS[plural])}))"
        else:
            subject = self._noun_phrase(plural, depth)
        return f"{subject} {self._verb_phrase('VBP' if plural else 'VBZ', depth)}"

    def _noun_phrase(self, plural: bool, depth: int) -> str:
        if not plural and self._chance(0.2):
            return f"(NP (NNP {self._word('name')}))"
        adjective = f" (JJ {self._word('adjective')})" if self._chance(0.3) else ""
        noun = f"(NNS {self._word('noun')}s)" if plural else f"(NN {self._word('noun')})"
        phrase = f"(NP (DT {self._rng.choice(_DETERMINERS[plural])}){adjective} {noun})"
        if depth < MAX_DEPTH and self._chance(0.1):
            relative = self._verb_phrase("VBP" if plural else "VBZ", depth, simple=True)
            return f"(NP {phrase} (SBAR (WHNP (WP who)) (S {relative})))"
        if self._chance(0.1):
            return f"(NP {phrase} {self._place()})"
        return phrase

    def _verb_phrase(self, tag: str, depth: int, simple: bool = False) -> str:
        start = "(TO to) " if tag == "VB" else ""
        if tag != "VB" and self._chance(0.2):
            start, tag = f"(MD {self._word('modal')}) ", "VB"
        if not simple and depth + 1 < MAX_DEPTH and self._chance(0.6):
            # Each outer verb phrase ends in an adverb, so to know when the sentence can end, a
            # model has to count how many are open.
            adverb = f"(ADVP (RB {self._word('adverb')}))"
            return f"(VP {start}{self._verb_with_clause(tag, depth + 1)} {adverb})"
        if self._chance(0.6):
            thing = self._noun_phrase(self._chance(0.5), depth + 1)
            return f"(VP {start}{self._verb('transitive', tag)} {thing})"
        place = f" {self._place()}" if self._chance(0.5) else ""
        return f"(VP {start}{self._verb('intransitive', tag)}{place})"

    def _verb_with_clause(self, tag: str, depth: int) -> str:
        if self._chance(0.4):
            return f"{self._verb('control', tag)} (S {self._verb_phrase('VB', depth)})"
        return f"{self._verb('report', tag)} (SBAR (IN that) (S {self.clause(depth)}))"

    def _place(self) -> str:
        return f"(PP (IN {self._word('preposition')}) (NP (DT the) (NN {self._word('place')})))"

    def _verb(self, kind: str, tag: str) -> str:
        return f"({tag} {self._word(kind)}{'s' if tag == 'VBZ' else ''})"

    def _word(self, kind: str) -> str:
        """Earlier words in a list are commoner, as in Zipf's law."""
        words = WORDS[kind]
        return self._rng.choices(words, [1 / (rank + 3) for rank in range(len(words))])[0]

    def _chance(self, probability: float) -> bool:
        return self._rng.random() < probability
