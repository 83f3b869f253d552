"""From the options for reading a file to the readers' `Dialect`."""

from dataclasses import asdict, replace

from allsvm.cli.options import FileOptions
from allsvm.data import read_as
from allsvm.data.readers.formats import Dialect
from allsvm.errors import InputError
from allsvm.runtime.messages import shown


def dialect_of(reading: FileOptions) -> Dialect:
    mark = reading.decimal and {"point": ".", "comma": ","}.get(reading.decimal, reading.decimal)
    meanings = {}
    for given in reading.read_as or []:
        text, equals, meaning = given.rpartition("=")
        if not equals:
            raise InputError(f"--read-as takes TEXT=NUMBER, such as BDL=0, not {shown(given)}.")
        meanings[text] = meaning
    return replace(Dialect(**asdict(reading)), decimal=mark, read_as=read_as.checked(meanings))
