"""The steps that jobs are made of. Each records its launches under the name of a phase."""
