"""Downloads of public rasters and of the SatCLIP encoder."""
