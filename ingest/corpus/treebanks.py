"""The treebanks that `fetch` knows: pinned revisions, terms and checksums."""

from pathlib import Path
from typing import NamedTuple

REGISTRIES = Path(__file__).with_name("registries")  # for pooch: each file's name and SHA-256


class Treebank(NamedTuple):
    title: str
    path: str  # on GitHub: owner, repository, revision and folder
    licence: str
    credit: str


TREEBANKS = {
    "craft": Treebank(
        "CRAFT: the phrase structure of its 61 biomedical articles that are under CC BY.",
        "UCDenver-ccp/CRAFT/2abe82b8bb8089448b84937d5f61d8c218011322/structural-annotation/"
        "treebank/penn",
        "CC BY 3.0, https://creativecommons.org/licenses/by/3.0/",
        "the CRAFT project and the articles' authors",
    ),
    "gum": Treebank(
        "GUM: 70 academic, court, interview and news documents. The trees are parser output.",
        "amir-zeldes/gum/72ce5ac14978a324c2fd18d49484e65292cbe316/const",
        "CC BY 4.0, https://creativecommons.org/licenses/by/4.0/; the texts of news and "
        "interviews are from Wikinews, under CC BY 2.5",
        "Zeldes 2017, the GUM annotators and the texts' authors",
    ),
    "ewt": Treebank(
        "Universal Dependencies 2.16, English Web Treebank: the dev and test files.",
        "UniversalDependencies/UD_English-EWT/r2.16",
        "CC BY-SA 4.0, https://creativecommons.org/licenses/by-sa/4.0/",
        "the treebank's contributors",
    ),
}
