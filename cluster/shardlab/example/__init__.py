"""Sample input for those who have no data of their own yet."""
