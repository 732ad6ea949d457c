"""Reading tables of surveyed plots or presence-only records into unsplit arrays."""
