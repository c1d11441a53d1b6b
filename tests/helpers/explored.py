"""A small treebank with awkward words, for the explorer, and a tunnel to it."""

import contextlib
import select
import socket
import socketserver
import threading

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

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


FEATURE, DEAD, WIDTH = 600, 9, 601


def add_features(ds, least=-1):
    """Add a sparse layer f, whose FEATURE fires on most nouns, and return its units in use."""
    rng = np.random.default_rng(0)
    is_noun = ds.sql("SELECT pos = 'NN' AS noun FROM tokens").to_pandas().noun.to_numpy()
    values = rng.gamma(2, size=(len(ds), 5)) * (
        rng.random((len(ds), 5)) < [0.5, 0.2, 0.1, 0.1, 0.1]
    )
    values[:, 4] += is_noun * (rng.random(len(ds)) < 0.8) * rng.gamma(4, size=len(ds))
    values[:3, 4], values[MISSING, 4], values[5:8, :2] = [30, least, 20], np.nan, least
    used = pd.DataFrame(values.astype(np.float32), columns=[0, 1, 2, 500, FEATURE])
    rows, places = used.to_numpy().nonzero()
    entries = used.to_numpy()[rows, places], (rows, used.columns[places])
    with pytest.MonkeyPatch.context() as patch:
        tiles.use(tiles.REAL, patch)
        ds.add_layer("f", scipy.sparse.csr_array(entries, (len(ds), WIDTH)), progress=False)
    columns = {"label": [f"nouns {IMAGE}", "It's 100% Noun", None]}
    columns |= {"promotes": [[SCRIPT, " cat"], None, None]}
    columns |= {"promotes_weights": [[2.0, 1.0], None, None]}
    ds.annotate(units={"layer": ["f"] * 3, "unit": [FEATURE, 0, 1], **columns}, progress=False)
    return used


# Each row is a sentence's topic, its text, and its words. "2-3:du" is a token of several words.
WRITTEN = [
    ("travel", "I don't like New York.", "I 2-3:don't do n't like New York ."),
    ("travel", "York is new", "York is new"),
    ("food", "York cannot put it in to cook", "York 2-3:cannot can not put it in to cook"),
    ("food", "Je veux du pain", "Je veux 3-4:du de le pain"),
    ("food", "We don\u2019t go into a part", "We do n\u2019t go into a part"),
    ("travel", "They do n't (a+b) apart", "They do n't ( a + b ) apart"),
]


def dependencies(folder):
    """WRITTEN, where each word hangs on the one before, with a layer s for each last token."""
    lines = []
    for topic, text, words in WRITTEN:
        lines += [f"# my-topic = {topic}", f"# order = {len(text)}", f"# text = {text}"]
        number = 0
        for word in words.split():
            if ":" in word:
                lines.append("\t".join([*word.split(":"), *"_" * 8]))
                continue
            relation = "dep" if number else "root"
            lines.append(f"{number + 1}\t{word}\t_\tX\t_\t_\t{number}\t{relation}\t_\t_")
            number += 1
        lines.append("")
    (folder / "d.conllu").write_text("\n".join([*lines, ""]))
    ds = actstore.from_corpus(folder / "d.conllu", folder / "d.acts", progress=False)
    last = ds.sql("SELECT last_token FROM sentences ORDER BY 1").to_pandas().last_token
    values = np.random.default_rng(0).normal(size=(len(last), 3)).astype(np.float32)
    ds.add_layer("s", pd.DataFrame({"token_id": last, "s": list(values)}), progress=False)
    return ds, pd.DataFrame(values, last)


@contextlib.contextmanager
def forwarded(port):
    """Another port of 127.0.0.1, whose bytes go to this one and back, as with ssh -L."""

    def relay(near, *_):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while content := (ready := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                (far if ready is near else near).sendall(content)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
