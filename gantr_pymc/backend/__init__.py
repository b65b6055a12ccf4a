"""Building, compiling and running PyTensor graphs. Nothing here knows about survival."""
