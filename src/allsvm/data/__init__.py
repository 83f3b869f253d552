"""Tables: their cells, their columns, and the features made of them."""
