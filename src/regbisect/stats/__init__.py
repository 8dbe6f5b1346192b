"""Pure arithmetic: launches in, verdicts and beliefs out."""
