"""A small treebank with awkward words, for the explorer."""

import numpy as np
import pytest

import actstore
from actstore._demo import grammar
from helpers import tiles

SCRIPT, IMAGE = "<script>", "<img/src=x/onerror=document.title='run'>"
HEBREW, CHINESE = ["הכלב", "ראה", "חתול"], ["小狗", "看见", "猫"]
AWKWARD = [[SCRIPT, IMAGE, "</script>"], ["=1+1", "it's", "[x]"], HEBREW, CHINESE]
COUNTER, MISSING = 3, 4  # a unit of c that follows depth_vp, and a token that has no values in c


def treebank(folder, view="words", layers=True):
    trees = ["(S (NP (NN {})) (VP (VB {}) (NP (NN {}))))\n".format(*own) for own in AWKWARD]
    (folder / "t.mrg").write_text("".join([*trees, *grammar.generate(12, seed=0)]))
    ds = actstore.from_corpus(folder / "t.mrg", folder / "t.acts", view=view, progress=False)
    rng = np.random.default_rng(0)
    c, u = (rng.normal(size=(len(ds), units)).astype(np.float32) for units in (12, 7))
    c[:, COUNTER] = 0.2 * c[:, COUNTER] + ds.sql("SELECT depth_vp FROM tokens").to_pandas().depth_vp
    c[0, COUNTER], c[MISSING] = -2, np.nan
    with pytest.MonkeyPatch.context() as patch:
        tiles.use(tiles.REAL, patch)  # the explorer knows nothing of tiles, and asks many questions
        for name, values in {"c": c, "u": u}.items() if layers else ():
            ds.add_layer(name, values, progress=False)
    return ds, {"c": c, "u": u}
