"""Jobs: their phases, their journal, and the lab that launches for them."""
