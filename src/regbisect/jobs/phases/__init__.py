"""The phases that jobs are made of. `jobs.kinds` lists those of each job."""
