"""Agents as tools: child runs, worker processes, and re-attaching to them after a restart."""
