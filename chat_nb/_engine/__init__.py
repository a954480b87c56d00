"""The run: agent loop, hook dispatch, tools and the journal. It imports no other part."""
