"""Tables, images, named datasets and the model file."""
