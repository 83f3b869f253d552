"""The built-in kernels, each in the file that has its name. Listing them imports none."""

from pkgutil import iter_modules

FORMULA_NAMES = tuple(module.name for module in iter_modules(__path__))
