"""Taking what `plan` needs from a running cluster, with nothing but a connection string."""
