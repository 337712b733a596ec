"""Terminal and HTML views of the result objects that --json prints."""
