"""Running a study's parts for some seeds, and tabulating what they find."""

import argparse
import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd


def arguments(description, name, corpora):
    """`corpora` has the options that name data, and their settings."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for option, settings in corpora.items():
        parser.add_argument(option, **settings)
    parser.add_argument("--out", type=Path, help=f"by default, {name} or {name}-quick")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--quick", action="store_true", help="tiny networks on generated data")
    options = parser.parse_args()
    options.out = options.out or Path(name + "-quick" * options.quick)
    return options


def finding(claim, paper, measure):
    """`measure` takes the prefix of the trained network's names, or of the untrained one's."""
    return claim, paper, float(measure("")), float(measure("untrained_"))


def once(path, part, *given):
    """The findings of a part. They are kept until its code or its arguments change."""
    code = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
    recipe = hashlib.sha256(repr((code, given)).encode()).hexdigest()
    if not path.exists() or json.loads(path.read_text())["recipe"] != recipe:
        print(f"\n== {path.parent.name}: {path.stem}", flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        found = {"recipe": recipe, "findings": list(part(*given))}
        path.with_suffix(".draft").write_text(json.dumps(found, indent=1))
        path.with_suffix(".draft").replace(path)
    return json.loads(path.read_text())["findings"]


def value(result):
    """The one number in a result."""
    return result.to_pandas().astype(float).iloc[0, 0]


def summarise(findings, path):
    """Each claim's mean over seeds, with the least and the greatest."""

    def shown(values):
        if values.isna().all():
            return ""
        digits = 0 if values.abs().min() >= 10 else 5 if 0.999 < values.max() < 1 else 3
        mean, low, high = (f"{x:.{digits}f}" for x in (values.mean(), values.min(), values.max()))
        gaps = f", in {values.count()} of {len(values)} seeds" * values.hasnans
        return (mean if low == high else f"{mean} ({low} to {high})") + gaps

    table = pd.DataFrame(findings, columns=["claim", "paper", "ours", "untrained"])
    table = table.groupby(["claim", "paper"], sort=False, as_index=False).agg(shown)
    write_table(table, path)
    print(f"\n{table.to_string(index=False)}\n\nTables and figures are in {path.parent}")


def write_table(table, path):
    rows = [table.columns, np.full(table.shape[1], "---"), *table.to_numpy()]
    cells = ([str(cell).replace("|", r"\|").replace("<", r"\<") for cell in row] for row in rows)
    path.write_text("".join(f"| {' | '.join(row)} |\n" for row in cells))
