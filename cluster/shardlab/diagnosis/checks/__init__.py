"""Each check yields its faults. Only `Fault.quoted` may hold values from the data."""
