"""All that one command computes: a whole solve with its inputs and readings, or a comparison of policies."""
