"""`nearkin impute`."""

from dataclasses import replace

import pandas as pd

import nearkin
from nearkin.cli import flags, terminal
from nearkin.cli.parameters import classic_parameters
from nearkin.cli.results import Results
from nearkin.cli.training_job import require_features
from nearkin.files.tables import ReadOptions, read_table
from nearkin.parsing.labels import listed, quoted
from nearkin.report.text import counted


def impute_file(
    data: str,
    options: ReadOptions,
    settings: flags.ClassicFlags,
    output: str | None,
    jobs: int | None,
    as_json: bool,
) -> None:
    results = Results(output, as_json, "table", streamed=data)
    with results.open(data):
        table = read_table(data, replace(options, jobs=jobs))
        terminal.note(*table.notes)
        known = _with_integers(table.frame[require_features(table)])
        imputer = nearkin.KNNImputer(
            **classic_parameters(settings, list(known)), text=table.texts(), n_jobs=jobs
        )
        with terminal.working("Filling"):
            filled, report = imputer.fit(known).fill(known)
        counts = report["filled"].copy()
        for name in counts.index[counts > 0]:  # a stray counts as missing, but is not overwritten
            gaps = table.gaps(name)
            filled[name], counts[name] = filled[name].where(gaps | known[name].notna()), gaps.sum()
            if filled[name].dtype.kind == "M":  # rounding could carry 9999-12-31 past its year
                filled[name] = filled[name].clip(known[name].min(), known[name].max())
        results.write(table, filled=filled)

    for name, count in report["centred"][report["centred"] > 0].items():
        terminal.note(
            f"No similar row could fill {counted(count, 'cell')} in {quoted(name)}, so they have "
            "the column's mean or commonest label."
        )
    if left := [c.name for c in table.columns if c.missing > report["filled"].get(c.name, 0)]:
        terminal.note(
            f"Gaps stay in the columns that are empty, free text or left out: {listed(left)}."
        )
    if not as_json:
        for name, count in counts[counts > 0].items():
            terminal.tell(f"Filled {counted(count, 'cell')} in {quoted(name)}.")
        if not counts.any():
            terminal.tell("No cell was filled.")
    results.finish({"rows": len(table), "filled": counts.to_dict()})


def _with_integers(frame: pd.DataFrame) -> pd.DataFrame:
    """Whole numbers with gaps are read as floats, but should be filled with whole numbers."""
    floats = frame.select_dtypes("float")
    is_whole = ((floats % 1 == 0) & (floats.abs() < 2**53) | floats.isna()).all()
    return frame.astype(dict.fromkeys(floats.columns[is_whole], "Int64"))
