"""Messages that follow an Arrow schema, each stored as one string of bytes.

docs/formats.md has the layout. Each type is written and read in two ways that give the same bytes: a Python
value at a time, which has no fixed cost, and an Arrow array at a time, which makes no Python objects.
"""
