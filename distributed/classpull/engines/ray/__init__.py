"""The Ray engine, one file a stage. This is the only package that imports Ray."""
