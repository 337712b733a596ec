"""`shardlab repair`. Each module looks at one kind of fault again, and returns the steps that cure it."""
