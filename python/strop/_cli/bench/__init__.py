"""`strop bench`: whole models, and the fusion microbenchmarks."""
