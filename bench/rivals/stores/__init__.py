"""An adapter for each system. A module imports its system, so only that system's worker loads it."""
