"""`actstore demo`: the whole job on one small example."""
