"""One module for each model API, with its request writer and its reply reader."""
