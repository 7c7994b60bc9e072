"""The built-in algorithms, a file or a folder each. They use only the names that `kg.` gives every user."""
