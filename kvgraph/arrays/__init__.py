"""Item types, ragged arrays, the object codec, combiners and Arrow conversions."""
