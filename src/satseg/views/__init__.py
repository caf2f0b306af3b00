"""Looking at data and results: plots, notebook summaries and the report."""
