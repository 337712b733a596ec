"""Bootstrap, readiness, stored state and scaling, written once for both runtimes."""
