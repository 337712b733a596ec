"""Every module here is imported on every command, so each imports its work inside its tasks."""
