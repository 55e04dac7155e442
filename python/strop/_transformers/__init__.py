"""Generation with the models of transformers. Only this package and the command line import that library."""
