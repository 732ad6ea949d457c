"""Reading of tables in every supported file format, and writing of CSV.

To add a format, add a module with `matches_signature` and `read_tables`, and register it in
`reader.TABLE_READERS`.
"""
