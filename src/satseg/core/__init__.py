"""Values and plumbing that every layer shares."""
