"""An adapter for each system. Only its own worker imports one."""
