"""The MessageStore and what it is made of. Nothing here knows about graphs."""
