"""SUSANNE's sentences as sequences of 60 coarse tags."""

import re

import actstore

# The first pattern that fits the start of a tag decides. Y is punctuation.
COARSE = {
    r"VVGK|VVNK|F|ZZ|UH": "other",
    r"YF": "stop",
    r"Y": "other",
    r"VB(0|DR|DZ|G|M|N|R|Z)|VD[0DZ]|VH[0DGNZ]|VV[0DGNZ][itv]": r"\g<0>",
    r"VD([GN])": r"VV\1v",
    r"VM": "modal",
    r"APPG": "my",
    r"AT1": "a",
    r"AT": "the",
    r"CC": "and",
    r"CS|BTO": "because",
    r"DDQ|PNQ|R[GR]Q": "wh",
    r"D[AD]1": "this",
    r"D[ABD]2": "these",
    r"D": "some",
    r"EX": "there",
    r"GG": "'s",
    r"I": "preposition",
    r"J": "adjective",
    r"M": "number",
    r"NP": "name",
    r"N[A-Z]+2(?!1)": "plural",  # 21 is the first of an idiom's two words
    r"N[A-Z]+1|PN": "singular",
    r"N": "noun",
    r"PPH1": "it",
    r"PPHS1": "she",
    r"PP[HI]S2": "they",
    r"PPIS1": "I",
    r"PPY": "you",
    r"PP": "them",
    r"RP": "particle",
    r"R|LE": "adverb",
    r"TO": "to",
    r"XX": "not",
    r"": "other",
}
# The words of an idiom share a tag, which is followed by their number and each one's place.
LATER_IN_IDIOM = re.compile(r"[2-4][2-4]$")


def coarse(tag):
    fits = ((re.match(pattern, tag), name) for pattern, name in COARSE.items())
    return next(found.expand(name) for found, name in fits if found)


def declaratives(path, store):
    """All that end with a full stop, which is left off; and those without other punctuation."""
    ds = actstore.from_corpus(path, store, columns="word,lemma,pos,note", overwrite=True)
    rows = ds.sql(
        "SELECT list(pos ORDER BY position) FROM tokens GROUP BY sentence_id ORDER BY sentence_id"
    )
    tagged = (
        [coarse(tag) for tag in tags if not LATER_IN_IDIOM.search(tag)]
        for tags in rows.to_arrow()[0].to_pylist()
    )
    every = [tags[:-1] for tags in tagged if len(tags) > 2 and tags[-1] == "stop"]
    return every, [tags for tags in every if not {"other", "stop"} & {*tags}]
