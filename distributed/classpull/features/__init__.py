"""How the networks see a row. One file a kind of data."""
