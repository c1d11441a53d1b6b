"""Ingesting small corpora, and reading the result back."""

import actstore


def ingester(folder, default_name):
    def run(content, name=default_name, **options):
        path = folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return actstore.from_corpus(path, folder / "s", overwrite=True, **options)

    return run


def rows(dataset, query):
    return [tuple(row.values()) for row in dataset.sql(query).to_arrow().to_pylist()]


def column(dataset, name, table="tokens"):
    return [value for (value,) in rows(dataset, f"SELECT {name} FROM {table}")]


def written(dataset):
    """What each token's character range holds."""
    joined = "tokens JOIN sentences USING (sentence_id) ORDER BY token_id"
    found = rows(dataset, f"SELECT text, char_start, char_end FROM {joined}")
    return [None if start is None else text[start:end] for text, start, end in found]


def conllu(text):
    """From lines of `id form head [misc]`, in which ~ is a space."""
    lines = []
    for line in text.split("\n"):
        if line and not line.startswith("#"):
            id, form, head, misc, *_ = *line.split(), "_"
            line = "\t".join(
                [id, form.replace("~", " "), "_", "X", "_", "_", head, "dep", "_", misc]
            )
        lines.append(line)
    return "\n".join(lines)
