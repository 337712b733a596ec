"""Keys, collections, zones, the balancer and routing. Needs only a client."""
