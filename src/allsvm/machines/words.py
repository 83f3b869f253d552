"""Each named machine and kernel in a few words, for somebody who knows their data and not SVMs."""

_AT_ONCE = "all classes learned at once"
_RESCALED = f"{_AT_ONCE}: the unified machine, with C rescaled"

MACHINE_WORDS = {
    "unified": _AT_ONCE,
    "weston-watkins": _RESCALED,
    "vapnik": _RESCALED,
    "guermeur": _RESCALED,
    "bredensteiner-bennett": _RESCALED,
    "bayes": _RESCALED,
    "crammer-singer": f"{_AT_ONCE}, minding only each row's closest rival class",
    "lee-lin-wahba": f"{_AT_ONCE}, pushing every wrong class's score down",
    "ats": f"{_AT_ONCE}, pushing the right class's score up and all others down",
    "atm": f"{_AT_ONCE}, mending only the worst of each row's scores",
    "adm": f"{_AT_ONCE}, pushing the closest wrong class's score down",
    "mmr": f"{_AT_ONCE}, only pushing the right class's score up",
    "reinforced": "a blend of lee-lin-wahba and mmr, which push scores down and up",
    "ovr": "one-vs-rest: a boundary between each class and all others",
    "ecoc": "boundaries between many groupings of the classes",
    "ordinal": "a boundary between each grade and the next",
    "ovo": "one-vs-one: a boundary for each pair of classes",
    "k-svcr": "a boundary for each pair of classes, with other classes left neutral",
    "k-rlp": "each class against all others, using few features or rows",
    "m-rlp": f"{_AT_ONCE}, using few features or rows",
}
KERNEL_WORDS = {
    "linear": "straight lines",
    "rbf": "smooth curves",
    "poly": "polynomial curves",
    "laplacian": "curves that can have corners",
    "sigmoid": "S-shaped curves",
    "chi2": "curves that suit counts",
}
