"""The mathematics, in torch and NumPy: no Ray, no files."""
