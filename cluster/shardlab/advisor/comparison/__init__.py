"""What `compare` and `scenario` add to the plan for one collection: trials of a few keys, and a report."""
