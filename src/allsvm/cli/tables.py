"""Writing columns of text and figures, a batch of rows at a time, as CSV or as a workbook."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from allsvm.cli import terminal
from allsvm.cli.prediction_columns import Columns, Figures, TableWriter


def table_writer(path: str | None, verbatim: bool) -> AbstractContextManager[TableWriter]:
    """By the name's ending. Without a path, CSV goes to standard output."""
    if path is None or not path.lower().endswith(".xlsx"):
        return _csv_writer(path, verbatim)
    from allsvm.cli.workbook import workbook_writer

    return workbook_writer(path)


@contextmanager
def _csv_writer(path: str | None, verbatim: bool) -> Iterator[TableWriter]:
    guard, has_header = terminal.FormulaGuard(terminal.is_file(path), verbatim), False

    def write(columns: Columns) -> None:
        nonlocal has_header
        cells = [
            each.cells(str, lambda text: guard([text])[0])
            if isinstance(each, Figures)
            else guard(each)
            for each in columns.values()
        ]
        if not has_header:
            write_rows([guard(list(columns))])
            has_header = True
        write_rows(zip(*cells, strict=True))

    with terminal.row_writer(path) as write_rows:
        yield write
