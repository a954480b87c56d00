"""Journals in SQLite, and the claim that gives each conversation one owner."""
