"""How a new run gets its settings: facts about the data, then rules in order. See `new_run`."""
