"""From a user's table to the matrix that an SVM needs.

A file (`readers`) or a data frame becomes a `RawTable`. `feature_choice` picks its columns,
`kinds` reads their cells as values, and `feature_encoding` turns those into a matrix. A saved
model predicts without scikit-learn, so only `table_encoder` and `date_trials` import it up front.
"""
