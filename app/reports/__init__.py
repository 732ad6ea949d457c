"""The evaluation report, as one self-contained HTML page with CSV files, and its figures."""
