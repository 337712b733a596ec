"""From a spec to nodes and their command lines. Pure: nothing here starts or asks anything."""
