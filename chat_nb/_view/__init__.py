"""Journals folded into documents, the patches that keep copies of them, and static HTML."""
