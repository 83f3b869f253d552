"""`allsvm explain`."""

# ruff: noqa: B008 (an option is declared as its default)
from typing import Any

from allsvm.cli import options, terminal
from allsvm.cli.options import option
from allsvm.cli.picture_files import bare_figure, picture_format, save_picture
from allsvm.errors import InputError, NoLabelsError
from allsvm.runtime.messages import counted, note, shown


def explain(
    model: options.ModelPath,
    data: options.DataPath,
    *,
    rows: list[str] | None = option(
        "--rows --row N", "Also say what decided these rows, such as 1,7. The first row is 1."
    ),
    output: str | None = option("--output -o FILE", "Draw it all, as a .png, .svg or .pdf file."),
    json: bool = options.JSON,
    scoring: str | None = option(
        "--scoring NAME",
        "The score that shuffling lowers. Default: accuracy or r2, but balanced_accuracy where one "
        "class has over 80% of the rows.",
    ),
    repeats: int = option("--repeats N", "Times to shuffle each column.", default=5, min=1),
    seed: int = option("--seed N", "Of the shuffles and the sample of rows.", default=0, min=0),
    columns: options.LabelOptions,
    reading: options.FileOptions,
    n_jobs: int | None = options.JOBS,
) -> None:
    """Say which columns a model relies on, and what decided some rows. Best on new rows."""
    from sklearn.base import is_regressor

    from allsvm.analysis.explanation import wording
    from allsvm.analysis.explanation.result import Explanation, importances, reasons_of
    from allsvm.cli import from_options
    from allsvm.cli.predictor import load_predictor
    from allsvm.cli.row_numbers import number_as_in_file
    from allsvm.cli.saved_rows import all_rows

    if output is not None:
        picture_format(output)
    options.check_output(output, model, data, columns.labels)
    numbers = [_row_number(word) for word in from_options.words(rows)]
    if numbers and data == "-":
        raise InputError("--rows reads DATA twice, so it must be a file and not standard input.")
    saved = load_predictor(model, n_jobs)
    scoring = scoring and from_options.scoring_of(scoring, is_regressor(saved.model))

    with terminal.status("Shuffling each column"):
        X, y = _rows_and_any_labels(saved, data, reading, columns)
        # A file without names numbers its columns itself, from 1 unless it began at 0.
        first, reasons = saved.schema.index_base, []
        if numbers:  # Counted as `predict` writes them, those without a label included.
            every = X if y is None else all_rows(saved, data, reading)
            if max(numbers) > every.shape[0]:
                size = counted(every.shape[0], "row")
                raise InputError(f"--rows names row {max(numbers):,}, and {data} has {size}.")
            reasons = reasons_of(saved.model, every, [n - 1 for n in numbers], seed, first)
            number_as_in_file(reasons, saved.estimator, saved.parts.origin)
        falls, name = importances(saved.model, X, y, scoring, repeats, seed, first_column=first)
        found = Explanation(falls, name, y is not None, reasons)

    if output is not None:
        from allsvm.analysis.explanation import picture

        if len(reasons) > picture.MOST_ROWS_DRAWN:
            note(f"The picture shows the first {picture.MOST_ROWS_DRAWN} of the rows.")
        save_picture(picture.draw(found, bare_figure, first_row=1), output)
    if json:
        terminal.notes += found.notes
        terminal.print_json(_as_json(found) | {"picture": output})
        return
    for section in wording.sections(found, first_row=1):
        terminal.say(section.title, "bold")
        terminal.say(section.meaning, heading="  ")
        for line in section.table():
            terminal.say(line)
        terminal.say()
    for text in found.notes:
        terminal.field("Note", text)
    terminal.field("Picture", output or "pass -o why.png for one")


def _rows_and_any_labels(
    saved: Any, data: str, reading: options.FileOptions, columns: options.LabelOptions
) -> tuple[Any, Any]:
    from allsvm.cli.saved_rows import all_rows, labelled_rows

    try:
        return labelled_rows(saved, data, reading, columns)
    except NoLabelsError:
        if data == "-" or columns != options.LabelOptions():
            raise
    return all_rows(saved, data, reading), None


def _row_number(word: str) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise InputError(f"--rows takes row numbers from 1, such as 1,7; found {shown(word)}.")
    return int(word)


def _as_json(found: Any) -> dict[str, Any]:
    rows = [
        {
            "row": row.row + 1,
            **{name: getattr(row, name) for name in ("prediction", "rival", "lead", "is_familiar")},
            "columns": row.columns.effect.to_dict(),
            "words": row.words.effect.to_dict(),
            "support_vectors": [
                {"training_row": at + 1, "label": label, "effect": effect}
                for at, label, effect in row.support_vectors.itertuples()
            ],
        }
        for row in found.rows
    ]
    return {
        "importance": found.importance.to_dict(),
        "spread": found.spread.to_dict(),
        "scoring": found.scoring,
        "score": found.score,
        "rows_scored": found.n_rows,
        "has_labels": found.has_labels,
        "bands": found.bands.to_dict("index"),
        "words": found.words.to_dict("index"),
        "rows": rows,
    }
