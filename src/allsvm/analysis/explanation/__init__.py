"""Why a model predicts as it does. `result` has `allsvm.explain`.

`subject` opens a model so that a column's values can be replaced, `importance` does that to all
rows and `reasons` to one, and `picture` draws both.
"""
