"""Discovery, identification and reading of input rasters."""
