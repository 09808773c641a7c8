"""The parts of `graphed`: a call's arguments, what would make a graph stale, and the graphs."""
