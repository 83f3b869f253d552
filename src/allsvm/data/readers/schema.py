"""What a model expects of a file. It travels in the model file, as the encoder's `origin`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from sklearn.base import BaseEstimator

from allsvm.data.raw_table import CellRules, column_names
from allsvm.data.readers.formats import Dialect
from allsvm.data.readers.layout import ExpectedNames
from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import InputError


@dataclass(frozen=True)
class Schema:
    kinds: dict[str, str]  # of the feature columns; empty for a sparse matrix
    width: int  # the number of feature columns
    columns: list[str] = field(default_factory=list)  # all the training file's, the label included
    label: str | None = None
    has_header: bool = False
    index_base: int = 1
    rules: CellRules = CellRules()
    unlabelled: Sequence[str] | None = None  # the labels that mean "none", if the user named them
    classes: Sequence[str] = ()  # of a fitted model

    def encoder(self, scale: str = "auto") -> TableEncoder:
        """An unfitted encoder for these columns, which carries this schema into the model."""
        origin = {
            "columns": self.columns,
            "label": self.label,
            "has_header": self.has_header,
            "index_base": self.index_base,
            "unlabelled": self.unlabelled,
        }
        return TableEncoder(
            scale=scale,
            read_as=self.rules.read_as or None,
            first_year=self.rules.first_year,
            kinds=self.kinds or None,
            origin=origin,
        )

    @property
    def expected_names(self) -> ExpectedNames:
        return list(self.kinds) if self.has_header else None

    def reading(self, dialect: Dialect) -> tuple[Self, Dialect]:
        """Both for a later file, whose own meanings of cells come before the model's."""
        own = {text: to for text, to in self.rules.read_as.items() if text not in dialect.read_as}
        first_year = self.rules.first_year if dialect.first_year is None else dialect.first_year
        rules = replace(self.rules, read_as={**dialect.read_as, **own}, first_year=first_year)
        return replace(self, rules=rules), replace(dialect, read_as=rules.read_as)

    @classmethod
    def of(cls, encoder: TableEncoder | None, classifier: BaseEstimator) -> Self:
        """The schema of a fitted classifier, and of the encoder before it if it has one."""
        classes = [str(label) for label in classifier.classes_.tolist()]
        if encoder is None:
            names = [str(name) for name in getattr(classifier, "feature_names_in_", [])]
            kinds = dict.fromkeys(column_names(names, "The model"), "number")
            width = classifier.n_features_in_
            return cls(kinds, width, list(kinds), None, bool(kinds), classes=classes)
        origin = encoder.origin or {}
        unnamed = column_names([""] * len(encoder.columns_), "The model")
        schema = cls(
            encoder.kinds_,
            len(encoder.kinds_) or encoder.n_features_in_,
            origin.get("columns", encoder.columns_),
            origin.get("label"),
            bool(origin.get("has_header", encoder.columns_ != unnamed)),
            0 if origin.get("index_base") == 0 else 1,
            encoder.rules_,
            origin.get("unlabelled"),
            classes,
        )
        if not (
            isinstance(schema.columns, list)
            and all(isinstance(name, str) for name in schema.columns)
            and set(schema.kinds) <= set(schema.columns)
            and isinstance(schema.label, str | None)
            and isinstance(schema.unlabelled, list | None)
            and all(isinstance(label, str) for label in schema.unlabelled or [])
        ):
            raise InputError("The model file is damaged: its list of columns is invalid.")
        return schema
