"""The union of graphs: `agreement` settles its types, `ids` merges the ids, and `assembly` makes the rest."""
